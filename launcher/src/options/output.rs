//! What becomes of the ranks' output: how its lines are labelled, and which files it goes to.

use std::ffi::CStr;
use std::time::SystemTime;

use crate::Result;
use crate::wire::{NodeId, RankId, Stream};

#[derive(Default)]
pub(crate) struct Output {
    /// What stands before each line.
    pub(crate) label: Pattern,
    pub(crate) has_time_stamps: bool,
    /// The ranks' standard error counts as standard output.
    pub(crate) is_merged: bool,
    /// For each stream.
    pub(crate) files: [Option<Destination>; 2],
}

pub(crate) struct Destination {
    pub(crate) path: Pattern,
    /// The terminal shows the same.
    pub(crate) is_copy: bool,
}

impl Output {
    /// Starts each line with its rank, unless the user has asked for something else there.
    pub(super) fn label_unless_chosen(&mut self) {
        if self.label.0.is_empty() {
            self.label = Pattern::rank();
        }
    }

    pub(crate) fn label_of(&self, writer: Writer) -> String {
        let stamp = if self.has_time_stamps { format!("[{}] ", time_stamp()) } else { String::new() };
        stamp + &self.label.expand(writer)
    }

    /// Takes Hydra's name for the files of one stream.
    pub(super) fn name_files(&mut self, stream: Stream, pattern: &str) -> Result<()> {
        let path = Pattern::parse(pattern)?;
        if path.0.contains(&Piece::Time) {
            return Err("the name of a file may not change with the time (%t)".into());
        }
        self.files[stream as usize] = Some(Destination { path, is_copy: false });
        Ok(())
    }

    /// Takes the value of Open MPI 4's `--output-filename`.
    pub(super) fn read_directory(&mut self, text: &str) -> Result<()> {
        let are_known = |list: &str| list.split(',').all(|word| Qualifiers::is_one(&word.to_ascii_lowercase()));
        let (directory, list) = text.rsplit_once(':').filter(|(_, list)| are_known(list)).unwrap_or((text, ""));
        self.use_directory(directory, Qualifiers(&list.to_ascii_lowercase()))
    }

    /// Takes the value of Open MPI 5's `--output`.
    pub(super) fn read_directives(&mut self, text: &str) -> Result<()> {
        let (directives, list) = text.split_once(':').unwrap_or((text, ""));
        let (list, is_qualifier) =
            (list.to_ascii_lowercase(), |word: &&str| word.is_empty() || Qualifiers::is_one(word));
        if let Some(unknown) = list.split([':', ',']).find(|word| !is_qualifier(word)) {
            return Err(format!("{unknown:?} is not NOCOPY or NOJOBID"));
        }
        for directive in directives.split(',') {
            let (name, value) = directive.split_once('=').unwrap_or((directive, ""));
            match &*name.to_ascii_lowercase() {
                "tag" | "rank" | "tag-detailed" | "tag-fullname" => self.label = Pattern::rank(),
                "timestamp" => self.has_time_stamps = true,
                "merge" | "merge-stderr-to-stdout" => self.is_merged = true,
                "dir" | "directory" => self.use_directory(value, Qualifiers(&list))?,
                "file" | "filename" => {
                    let name = |end: &str| {
                        vec![Piece::text(value), Piece::text("."), Piece::Spawn, Piece::Rank, Piece::text(end)]
                    };
                    self.use_files(value, [".out", ".err"].map(name), Qualifiers(&list))?;
                }
                _ => return Err(format!("{name:?} is not tag, timestamp, merge, dir=DIRECTORY or file=NAME")),
            }
        }
        Ok(())
    }

    fn use_directory(&mut self, directory: &str, qualifiers: Qualifiers) -> Result<()> {
        let job = if qualifiers.has("nojobid") { Piece::text("") } else { Piece::JobFromOne };
        let start = [Piece::text(directory), Piece::text("/"), job, Piece::text("/rank."), Piece::PaddedRank];
        self.use_files(
            directory,
            ["/stdout", "/stderr"].map(|end| [&start[..], &[Piece::text(end)]].concat()),
            qualifiers,
        )
    }

    fn use_files(&mut self, name: &str, paths: [Vec<Piece>; 2], qualifiers: Qualifiers) -> Result<()> {
        self.files = paths.map(|path| Some(Destination { path: Pattern(path), is_copy: !qualifiers.has("nocopy") }));
        if name.is_empty() { Err("the name is empty".into()) } else { Ok(()) }
    }
}

/// What follows the name of a directory or a file, in lower case.
#[derive(Clone, Copy)]
struct Qualifiers<'a>(&'a str);

impl Qualifiers<'_> {
    fn is_one(word: &str) -> bool {
        ["nocopy", "copy", "nojobid", "raw"].contains(&word)
    }

    fn has(self, wanted: &str) -> bool {
        self.0.split([':', ',']).any(|word| word == wanted)
    }
}

/// A rank, as patterns know it.
#[derive(Clone, Copy)]
pub(crate) struct Writer<'a> {
    pub(crate) id: RankId,
    /// The ranks of its job.
    pub(crate) size: u32,
    pub(crate) node: NodeId,
    pub(crate) host: &'a str,
}

/// Text that differs by rank.
#[derive(Default)]
pub(crate) struct Pattern(Vec<Piece>);

#[derive(Clone, PartialEq, Eq)]
enum Piece {
    Text(String),
    Rank,
    /// With as many digits as the job's size has.
    PaddedRank,
    Job,
    JobFromOne,
    /// The job and a colon, if it is a spawned one.
    Spawn,
    Node,
    Host,
    Time,
}

impl Piece {
    fn text(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl Pattern {
    /// The usual label.
    pub(super) fn rank() -> Self {
        Self(vec![Piece::text("["), Piece::Spawn, Piece::Rank, Piece::text("] ")])
    }

    /// Reads Hydra's notation.
    pub(super) fn parse(mut text: &str) -> Result<Self> {
        let mut pieces = Vec::new();
        while let Some((before, rest)) = text.split_once('%') {
            let piece = match rest.chars().next() {
                Some('r') => Piece::Rank,
                Some('g') => Piece::Job,
                Some('p') => Piece::Node,
                Some('h') => Piece::Host,
                Some('t') => Piece::Time,
                Some('%') => Piece::text("%"),
                _ => {
                    return Err("a % stands before r (rank), g (job), p (node), h (host), t (time) or another %".into());
                }
            };
            pieces.extend([Piece::text(before), piece]);
            text = &rest[1..];
        }
        pieces.push(Piece::text(text));
        Ok(Self(pieces))
    }

    pub(crate) fn expand(&self, Writer { id: RankId { job, rank }, size, node, host }: Writer) -> String {
        let expand = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Rank => rank.to_string(),
            Piece::PaddedRank => format!("{rank:00$}", size.ilog10() as usize + 1),
            Piece::Job => job.to_string(),
            Piece::JobFromOne => (job + 1).to_string(),
            Piece::Spawn if job == 0 => String::new(),
            Piece::Spawn => format!("{job}:"),
            Piece::Node => node.to_string(),
            Piece::Host => host.into(),
            Piece::Time => time_stamp(),
        };
        self.0.iter().map(expand).collect()
    }
}

/// The local time, as in `2026-01-31 23:59:59.999`.
fn time_stamp() -> String {
    let (now, mut text) = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), [0u8; 32]);
    // SAFETY: a `tm` of zeros is a valid one, and `strftime` writes no more than the length that it is given.
    unsafe {
        let mut time = std::mem::zeroed();
        libc::localtime_r(&(now.as_secs() as libc::time_t), &mut time);
        libc::strftime(text.as_mut_ptr().cast(), text.len() - 1, c"%F %T".as_ptr(), &time);
    }
    let seconds = CStr::from_bytes_until_nul(&text).expect("the last byte is not written").to_string_lossy();
    format!("{seconds}.{:03}", now.subsec_millis())
}
