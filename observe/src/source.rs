//! Places in a program: as a rank finds them, and as people read them.
//!
//! Machine code is known by an address until someone is to read it. Then binutils' `addr2line` names it, so no rank
//! loads debugging information.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

/// The most addresses on one command line.
const BATCH: usize = 2048;

/// A place at which a function is running, or has called another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Frame {
    /// In machine code.
    Machine {
        /// The program or the library.
        object: String,
        /// The address, as a debugger knows it in that file.
        address: u64,
        /// The function, if the file's symbols are known to cover the address.
        symbol: Option<String>,
    },
    /// In a language that tells its own lines.
    Source {
        /// The file's path.
        file: String,
        /// The line in it.
        line: u32,
        /// The function, if the language tells.
        function: Option<String>,
    },
}

/// A place at which the program calls MPI.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Site {
    /// Such as `MPI_Recv`.
    pub call: Option<String>,
    /// The caller.
    pub frame: Option<Frame>,
}

/// A place in words.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// Such as `solve`.
    pub function: Option<String>,
    /// Such as `heat.c:42`.
    pub line: Option<String>,
    /// The name of the program or the library, and the address in it.
    pub code: Option<(String, u64)>,
}

impl Place {
    /// Whether it is in a file whose name starts so.
    pub fn is_in(&self, name: &str) -> bool {
        self.code.as_ref().is_some_and(|(object, _)| object.starts_with(name))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.function, &self.line, &self.code) {
            (Some(function), Some(line), _) => write!(f, "{function} at {line}"),
            (None, Some(line), _) => write!(f, "{line}"),
            (Some(function), None, Some((object, _))) => write!(f, "{function} in {object}"),
            (Some(function), None, None) => write!(f, "{function}"),
            (None, None, Some((object, address))) => write!(f, "{object}+{address:#x}"),
            (None, None, None) => write!(f, "an unknown place"),
        }
    }
}

/// The frames that have been looked up.
#[derive(Default)]
pub struct Places(HashMap<Frame, Vec<Place>>);

impl Places {
    /// Looks up some `frames`, with one command for each file.
    pub fn of<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> Self {
        let mut places = Self::default();
        places.add(frames);
        places
    }

    /// Looks up those of some more `frames` that are new.
    pub fn add<'a>(&mut self, frames: impl IntoIterator<Item = &'a Frame>) {
        let mut objects = BTreeMap::<&str, BTreeSet<_>>::new();
        for frame in frames {
            match frame {
                _ if self.0.contains_key(frame) => {}
                Frame::Machine { object, address, symbol } => {
                    objects.entry(object).or_default().insert((*address, symbol, frame));
                }
                Frame::Source { file, line, function } => {
                    let line = Some(format!("{}:{line}", file_name(file)));
                    self.0.insert(frame.clone(), vec![Place { function: function.clone(), line, code: None }]);
                }
            }
        }
        for (object, frames) in objects {
            for batch in Vec::from_iter(frames).chunks(BATCH) {
                let mut answers = addr2line(object, batch.iter().map(|&(address, ..)| address)).into_iter();
                for &(address, symbol, frame) in batch {
                    let mut places = answers.next().filter(|it| !it.is_empty()).unwrap_or(vec![Place::default()]);
                    for place in &mut places {
                        // With no line, `addr2line` names the nearest symbol, which may be another function's.
                        let is_sure = place.line.is_some() || symbol.is_some();
                        place.function = place.function.take().filter(|_| is_sure).or_else(|| symbol.clone());
                        place.code = Some((file_name(object).into(), address));
                    }
                    self.0.insert(frame.clone(), places);
                }
            }
        }
    }

    /// A frame that has been looked up, and after it the functions that it was inlined into.
    pub fn at(&self, frame: &Frame) -> &[Place] {
        self.0.get(frame).map_or(&[], Vec::as_slice)
    }

    /// The place of a site whose frame has been looked up.
    pub fn of_site(&self, site: &Site) -> Option<&Place> {
        self.at(site.frame.as_ref()?).first()
    }

    /// Such as `in MPI_Recv at halo.c:14`, where the call is `otherwise` if the site does not name it.
    pub fn describe(&self, site: &Site, otherwise: &str) -> String {
        let line = self.of_site(site).and_then(|place| place.line.as_ref());
        let at = line.map_or(String::new(), |line| format!(" at {line}"));
        format!("in {}{at}", site.call.as_deref().unwrap_or(otherwise))
    }
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The places of each address. There are none if binutils are not installed.
fn addr2line(object: &str, addresses: impl Iterator<Item = u64>) -> Vec<Vec<Place>> {
    let mut command = Command::new("addr2line");
    command.args(["--addresses", "--functions", "--inlines", "--demangle", "--basenames", "--exe", object]);
    command.args(addresses.map(|address| format!("{address:#x}"))).stdin(Stdio::null());
    // It would otherwise ask a server for what the file lacks.
    let output = command.env_remove("DEBUGINFOD_URLS").output();
    output.map_or(Vec::new(), |output| read_answers(&String::from_utf8_lossy(&output.stdout)))
}

/// Each address is followed by pairs of lines: a function, and a file with a line.
fn read_answers(text: &str) -> Vec<Vec<Place>> {
    let (mut answers, mut lines) = (Vec::<Vec<_>>::new(), text.lines());
    while let Some(first) = lines.next() {
        if first.starts_with("0x") {
            answers.push(Vec::new());
        } else if let Some((places, second)) = answers.last_mut().zip(lines.next()) {
            let line = second.split(" (discriminator ").next();
            let line = line.filter(|line| !line.starts_with("??") && !line.ends_with(":?") && !line.ends_with(":0"));
            let function = Some(first).filter(|&name| name != "??");
            places.push(Place { function: function.map(Into::into), line: line.map(Into::into), code: None });
        }
    }
    answers
}

/// For `cargo fuzz`.
#[cfg(fuzzing)]
pub fn fuzz_answers(text: &str) {
    read_answers(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inlined_functions_follow_and_what_is_unknown_stays_so() {
        let text = "0x10\ninner\nmy file.c:3 (discriminator 2)\nouter\nb.c:9\n0x20\n??\n??:0\n0x30\nbare\nc.c:?\n";
        let words = |places: &Vec<Place>| places.iter().map(Place::to_string).collect::<Vec<_>>().join(", ");
        let answers: Vec<_> = read_answers(text).iter().map(words).collect();
        assert_eq!(answers, ["inner at my file.c:3, outer at b.c:9", "an unknown place", "bare"]);
    }

    #[test]
    fn code_in_a_file_that_is_not_here_keeps_its_symbol_or_its_address() {
        let frame = |symbol: Option<&str>| Frame::Machine {
            object: "/nowhere/libsolver.so".into(),
            address: 0x1234,
            symbol: symbol.map(Into::into),
        };
        let frames = [frame(Some("solve")), frame(None)];
        let places = Places::of(&frames);
        let words = frames.each_ref().map(|frame| places.at(frame)[0].to_string());
        assert_eq!(words, ["solve in libsolver.so", "libsolver.so+0x1234"]);
    }
}
