//! The two ranks of `ferrule bench`.
//!
//! Latency is half a round trip. Bandwidth and message rate come from windows of nonblocking sends, each window
//! acknowledged. A figure is the median of several batches, whose length adapts to the link.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use ferrule_core::{Buffer, Comm, Datatype, Mode, Rank, Runtime, Source, Span, Tag, TransportKind, probe_transport};
use serde::{Deserialize, Serialize};

use crate::{Result, copies, print, settings};

const SIZES: [usize; 5] = [8, 1 << 10, 16 << 10, 256 << 10, 4 << 20];
/// GPU memory is measured at this size too.
pub(crate) const DEVICE_LONGEST: usize = 64 << 20;
const BATCH: Duration = Duration::from_millis(10);
const BATCHES: usize = 5;
const MAX_WINDOW: usize = 64;
const WINDOW_BYTES: usize = 4 << 20;
const TAG: Tag = Tag(0);

/// What a job measures.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Subject {
    /// Messages in host memory.
    Host,
    /// Messages in GPU memory.
    Device,
    /// One process's copies within its GPU.
    DeviceCopy,
    /// Its copies from the GPU to pinned host memory.
    PinnedCopy,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    Results(Vec<Row>),
    Unavailable(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Row {
    pub(crate) bytes: usize,
    pub(crate) latency_us: f64,
    pub(crate) bandwidth_mb_per_s: f64,
    pub(crate) messages_per_s: f64,
}

impl Row {
    /// The figures of messages that take so many `seconds` alone.
    pub(crate) fn of(bytes: usize, seconds: f64, messages_per_s: f64) -> Self {
        Self {
            bytes,
            latency_us: seconds * 1e6,
            bandwidth_mb_per_s: messages_per_s * bytes as f64 / 1e6,
            messages_per_s,
        }
    }
}

pub(crate) fn run(subject: Subject) -> Result<ExitCode> {
    let settings = settings()?;
    let kind = *settings.transports.first().ok_or("FERRULE_TRANSPORTS is empty")?;
    let report = |outcome: Outcome| print(&(serde_json::to_string(&outcome).expect("it is plain data") + "\n"));
    let no_gpu = |error| Outcome::Unavailable(format!("there is no GPU memory: {error}"));
    if matches!(subject, Subject::DeviceCopy | Subject::PinnedCopy) {
        return report(copies::measure(subject).map_or_else(no_gpu, |row| Outcome::Results(vec![row])));
    }
    let world = match probe_transport(kind, &settings).map(|_| Runtime::start()) {
        Ok(Ok((world, _))) => world,
        Ok(Err(_)) if kind == TransportKind::Shm => return report(Outcome::Unavailable("it needs one host".into())),
        Ok(Err(error)) | Err(error) => return report(Outcome::Unavailable(error.to_string().replace('\n', " "))),
    };
    let device =
        match (subject == Subject::Device).then(|| copies::allocate(world.rank().0, DEVICE_LONGEST)).transpose() {
            Ok(device) => device,
            Err(error) => return report(no_gpu(error)),
        };
    let sizes = SIZES.into_iter().chain(device.map(|_| DEVICE_LONGEST));
    let pair = Pair { leads: world.rank() == Rank(0), other: Rank(world.rank().0 ^ 1), world };
    let rows = sizes.map(|bytes| pair.measure(bytes, device)).collect::<ferrule_core::Result<_>>();
    let rows = rows.and_then(|rows| pair.world.runtime().finalize(&pair.world).map(|()| rows));
    let rows = rows.map_err(|error| error.to_string())?;
    if pair.leads { report(Outcome::Results(rows)) } else { Ok(ExitCode::SUCCESS) }
}

struct Pair {
    world: Comm,
    leads: bool,
    other: Rank,
}

impl Pair {
    /// The messages are in host memory, unless there is the address of enough on a `device`.
    fn measure(&self, bytes: usize, device: Option<usize>) -> ferrule_core::Result<Row> {
        let window = (WINDOW_BYTES / bytes).clamp(1, MAX_WINDOW);
        let mut memory = vec![1; if device.is_some() { 0 } else { bytes * window }];
        let start = device.map_or(memory.as_mut_ptr(), std::ptr::with_exposed_provenance_mut);
        // SAFETY: every transfer is complete before `memory` is dropped, or else the process is about to exit.
        let all = unsafe { Buffer::new(start, bytes * window, &Datatype::BYTE) }?;
        let buffers: Vec<_> = (0..window).map(|index| all.elements(index * bytes..(index + 1) * bytes)).collect();
        let round_trip = self.time(|| {
            self.pass(&buffers[0], self.leads)?;
            self.pass(&buffers[0], !self.leads)
        })?;
        let (acknowledgement, mut requests) = (buffers[0].elements(0..0), Vec::with_capacity(window));
        let per_window = self.time(|| {
            for buffer in &buffers {
                requests.push(match self.leads {
                    true => self.world.isend(buffer, Some(self.other), TAG, Mode::Standard)?,
                    false => self.world.irecv(buffer, Source::Rank(self.other), Some(TAG))?,
                });
            }
            requests.drain(..).try_for_each(|request| self.world.runtime().wait(request).map(drop))?;
            self.pass(&acknowledgement, !self.leads)
        })?;
        Ok(Row::of(bytes, round_trip / 2.0, window as f64 / per_window))
    }

    /// The seconds that `step` takes. The first batches, which are too short, warm up.
    fn time(&self, mut step: impl FnMut() -> ferrule_core::Result<()>) -> ferrule_core::Result<f64> {
        let (mut steps, mut samples) = (1, Vec::new());
        while samples.len() < BATCHES {
            let start = Instant::now();
            (0..steps).try_for_each(|_| step())?;
            let took = start.elapsed();
            let mut long_enough = [u8::from(took >= BATCH)];
            // SAFETY: the transfer blocks.
            self.pass(&unsafe { buffer(&mut long_enough) }, self.leads)?;
            match long_enough {
                [0] => steps *= 2,
                _ => samples.push(took.as_secs_f64() / f64::from(steps)),
            }
        }
        samples.sort_by(f64::total_cmp);
        Ok(samples[BATCHES / 2])
    }

    fn pass(&self, buffer: &Buffer, sends: bool) -> ferrule_core::Result<()> {
        match sends {
            true => self.world.send(buffer, Some(self.other), TAG, Mode::Standard),
            false => self.world.recv(buffer, Source::Rank(self.other), Some(TAG)).map(drop),
        }
    }
}

/// # Safety
/// `bytes` must outlive every transfer of the buffer, and not be used during one.
unsafe fn buffer(bytes: &mut [u8]) -> Buffer<'static> {
    // SAFETY: the caller keeps the bytes for as long as a span asks.
    Buffer::of_span(unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) })
}
