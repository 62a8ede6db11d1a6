//! What `ferrule bench --device` compares messages with: the GPU's own copies, in one process.

use std::time::Instant;

use ferrule_gpu::{CHUNK, Cuda, Extent, Limits, Side};

use crate::measure::{DEVICE_LONGEST, Row, Subject};

const BATCHES: usize = 9;

/// Allocates `len` bytes on the GPU of a `rank`, and gives their address.
pub(crate) fn allocate(rank: u32, len: usize) -> ferrule_gpu::Result<usize> {
    Cuda::load()?.allocate(rank, len)
}

/// The median time of copying as many bytes as the longest message has, within the GPU or to pinned host memory.
pub(crate) fn measure(subject: Subject) -> ferrule_gpu::Result<Row> {
    ferrule_gpu::set_limits(Limits { pinned_bytes: CHUNK, mapped_bytes: 0 });
    let (bytes, source) = (DEVICE_LONGEST, allocate(0, 2 * DEVICE_LONGEST)?);
    let mut chunk = ferrule_gpu::locate(source).expect("the driver knows its own memory").context.chunk()?;
    let (destination, width) = match subject {
        Subject::PinnedCopy => (chunk.start().expose_provenance(), CHUNK),
        _ => (source + bytes, bytes),
    };
    let (side, mut samples) = (|address| Side { address, pitch: width, plane_pitch: width }, Vec::new());
    for _ in 0..BATCHES {
        let start = Instant::now();
        for offset in (0..bytes).step_by(width) {
            let extent = Extent { width, rows: 1, planes: 1 };
            // SAFETY: both sides are inside memory that only this stream uses.
            unsafe { chunk.stream.copy(side(source + offset), side(destination), extent) }?;
        }
        chunk.stream.wait()?;
        samples.push(start.elapsed().as_secs_f64());
    }
    samples.sort_by(f64::total_cmp);
    Ok(Row::of(bytes, samples[BATCHES / 2], 1.0 / samples[BATCHES / 2]))
}
