//! `--timeline` and `--profile-to`: making files of the ranks' journals.
//!
//! The agents send those when they leave, several at once. A timeline is written as it comes, and of a profile only
//! sums are kept.

mod causes;
mod page;
mod profile;
mod tallies;
mod timeline;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use ferrule_observe::journal::Purpose;
use ferrule_observe::source::{Places, Site};

use self::profile::Profile;
use self::tallies::Tallies;
use self::timeline::Timeline;
use crate::Result;
use crate::options::{Format, Options};
use crate::wire::{NodeId, RankId, Record};

pub(super) struct Recording {
    command: String,
    started: Instant,
    timeline: Option<(Target, Timeline)>,
    profiles: Vec<(Target, Format)>,
    places: Places,
    /// They are there from the first journal on, by when no more jobs are spawned.
    sums: Option<(Ranks, Tallies)>,
}

/// A file that has been opened before the job starts, so that a wrong path costs no run. It keeps its old contents
/// until there are new ones.
struct Target {
    path: PathBuf,
    file: File,
    is_new: bool,
}

impl Target {
    fn open(path: &Path) -> Result<Self> {
        let (is_new, file) = (!path.exists(), File::options().write(true).create(true).truncate(false).open(path));
        Ok(Self { path: path.into(), file: file.map_err(|error| failure(path, &error))?, is_new })
    }

    fn writer(&self) -> io::Result<BufWriter<File>> {
        if self.file.metadata()?.is_file() {
            self.file.set_len(0)?;
        }
        self.file.try_clone().map(|file| BufWriter::with_capacity(1 << 20, file))
    }

    fn conclude(&self, what: &str, outcome: io::Result<String>) -> Result<String> {
        outcome
            .map(|more| format!("the {what} is in {}{more}", self.path.display()))
            .map_err(|error| failure(&self.path, &error))
    }

    fn leave_unwritten(&self) -> Result<String> {
        if self.is_new {
            let _ = fs::remove_file(&self.path);
        }
        Ok(format!("{} is not written, since no rank has recorded its calls", self.path.display()))
    }
}

fn failure(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}

/// Numbers the ranks of all jobs in a row.
#[derive(Clone)]
struct Ranks {
    /// The number of each job's first rank, and then the number of all.
    starts: Vec<usize>,
}

impl Ranks {
    fn new(sizes: &[u32]) -> Self {
        let ends = sizes.iter().scan(0, |end, &size| {
            *end += size as usize;
            Some(*end)
        });
        Self { starts: [0].into_iter().chain(ends).collect() }
    }

    fn count(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    /// The number of a rank, if its job has it.
    fn number(&self, job: u32, rank: u32) -> Option<usize> {
        (self.starts[job as usize]..self.starts[job as usize + 1]).nth(rank as usize)
    }

    fn id(&self, number: usize) -> RankId {
        let job = self.starts.partition_point(|&start| start <= number) - 1;
        RankId { job: job as u32, rank: (number - self.starts[job]) as u32 }
    }
}

/// A site in words.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
struct Label {
    /// Such as `MPI_Recv`.
    call: String,
    /// Such as `halo.c:14`, or an address in a file if there is no line.
    at: Option<String>,
    function: Option<String>,
}

impl Label {
    fn of(site: &Site, places: &Places) -> Self {
        let place = places.of_site(site).cloned().unwrap_or_default();
        let at = place.line.or(place.code.map(|(object, address)| format!("{object}+{address:#x}")));
        Self { call: site.call.clone().unwrap_or("an unknown call".into()), at, function: place.function }
    }
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.call).and(self.at.iter().try_for_each(|at| write!(f, " at {at}")))
    }
}

impl Recording {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let timeline = options.timeline.as_deref().map(Target::open).transpose()?;
        let profiles = options.profiles.iter().map(|(path, format)| Ok((Target::open(path)?, *format)));
        let profiles: Vec<_> = profiles.collect::<Result<_>>()?;
        let identity =
            |target: &Target| target.file.metadata().ok().filter(fs::Metadata::is_file).map(|it| (it.dev(), it.ino()));
        if let Some(timeline) = timeline.as_ref().filter(|&it| {
            profiles.iter().any(|(other, _)| identity(other).is_some() && identity(other) == identity(it))
        }) {
            return Err(format!("{} cannot take both the timeline and the profile", timeline.path.display()));
        }
        let words = options
            .programs
            .iter()
            .map(|it| Vec::from_iter(it.words.iter().map(|word| word.to_string_lossy())).join(" "));
        Ok(Self {
            command: Vec::from_iter(words).join(" : "),
            started: Instant::now(),
            timeline: timeline.map(|target| (target, Timeline::default())),
            profiles,
            places: Places::default(),
            sums: None,
        })
    }

    pub(super) fn purpose(&self) -> Purpose {
        Purpose { timeline: self.timeline.is_some(), profile: !self.profiles.is_empty() }
    }

    /// Takes a journal from a `node`. The jobs have these `sizes`.
    pub(super) fn add_journal(&mut self, node: NodeId, host: &str, record: Record, sizes: impl FnOnce() -> Vec<u32>) {
        if record.summary.start.is_none() {
            return;
        }
        let elapsed = self.started.elapsed();
        let (ranks, tallies) = self.sums.get_or_insert_with(|| {
            let ranks = Ranks::new(&sizes());
            (ranks.clone(), Tallies::new(ranks.count()))
        });
        self.places.add(record.summary.sites.iter().flat_map(|(_, site)| &site.frame));
        let labels =
            record.summary.sites.iter().map(|(number, site)| (*number, Label::of(site, &self.places))).collect();
        if !self.profiles.is_empty() {
            tallies.add(ranks, host, &record, &labels);
        }
        if let Some((target, timeline)) = &mut self.timeline {
            timeline.begin_unless_begun(|| target.writer(), &record, elapsed);
            timeline.add_journal(node, ranks, host, record, &labels);
        }
    }

    pub(super) fn add_events(&mut self, node: NodeId, bytes: &[u8]) {
        self.timeline.iter_mut().for_each(|(_, timeline)| timeline.add_events(node, bytes));
    }

    /// Leaves out the events that are still to come, for a user who will not wait.
    pub(super) fn hurry(&mut self) {
        self.timeline.iter_mut().for_each(|(_, timeline)| timeline.hurry());
    }

    /// Writes the rest, and says how each file has fared. The job has had this `ending`, unless it has succeeded.
    pub(super) fn finish(&mut self, ending: Option<&str>) -> Vec<Result<String>> {
        let (timeline, profiles) = (self.timeline.take(), std::mem::take(&mut self.profiles));
        let Some((ranks, tallies)) = self.sums.take() else {
            let targets = timeline.map(|(target, _)| target).into_iter().chain(profiles.into_iter().map(|(it, _)| it));
            return targets.map(|target| target.leave_unwritten()).collect();
        };
        let mut outcomes =
            Vec::from_iter(timeline.map(|(target, timeline)| target.conclude("timeline", timeline.finish())));
        let ending =
            ending.and_then(|message| message.lines().next()).map(|line| line.trim_end_matches(':').to_owned());
        let profile = Profile::new(std::mem::take(&mut self.command), ending, &ranks, tallies);
        for (target, format) in profiles {
            let write = |mut out: BufWriter<File>| {
                match format {
                    Format::Html => out.write_all(page::render(&profile).as_bytes())?,
                    Format::Json => serde_json::to_writer(&mut out, &profile)?,
                }
                writeln!(out).and_then(|()| out.flush()).map(|()| String::new())
            };
            outcomes.push(target.conclude("profile", target.writer().and_then(write)));
        }
        outcomes
    }
}
