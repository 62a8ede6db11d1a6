//! The words of a command line, and of a file that stands for one.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::Result;
use crate::hosts::{self, MAX_RANKS};

/// Splits `NAME=VALUE`.
pub(crate) fn assignment(word: &OsStr) -> Option<(OsString, OsString)> {
    let (name, value) = word.as_bytes().split_at(word.as_bytes().iter().position(|&byte| byte == b'=')?);
    Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
}

/// The words not yet read.
pub(super) struct Words {
    pub(super) rest: VecDeque<OsString>,
    /// The option being read, as it was typed.
    pub(super) option: String,
    /// It was typed with `=` and a value.
    pub(super) has_value: bool,
    /// How many configuration files have been read.
    files: u32,
}

impl Words {
    /// The words after an `option`.
    pub(super) fn new(option: &str, rest: impl Into<VecDeque<OsString>>) -> Self {
        Self { rest: rest.into(), option: option.into(), has_value: false, files: 0 }
    }

    /// The name of the next option, if one comes next. It is empty for `--`.
    pub(super) fn next_option(&mut self) -> Option<String> {
        self.rest.front().filter(|word| word.as_bytes().starts_with(b"-"))?;
        let mut word = self.rest.pop_front()?;
        self.has_value = word.as_bytes().contains(&b'=');
        if let Some((name, value)) = assignment(&word) {
            self.rest.push_front(value);
            word = name;
        }
        self.option = word.to_string_lossy().into_owned();
        Some(self.option.trim_start_matches('-').to_owned())
    }

    pub(super) fn value(&mut self) -> Result<OsString> {
        self.rest.pop_front().ok_or_else(|| format!("{} needs a value", self.option))
    }

    pub(super) fn text(&mut self) -> Result<String> {
        self.value()?.into_string().map_err(|word| format!("{} needs text, not {word:?}", self.option))
    }

    /// What `read` makes of the next word.
    pub(super) fn read<T>(&mut self, read: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let text = self.text()?;
        read(&text).map_err(|reason| format!("{} {text}: {reason}", self.option))
    }

    pub(super) fn count(&mut self) -> Result<u32> {
        let text = self.text()?;
        let count = text.trim().parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
        count.ok_or_else(|| format!("{} needs a number from 1 to {MAX_RANKS}, not {text:?}", self.option))
    }

    pub(super) fn seconds(&mut self) -> Result<Duration> {
        self.seconds_from(f64::MIN_POSITIVE)
    }

    pub(super) fn seconds_from(&mut self, least: f64) -> Result<Duration> {
        let text = self.text()?;
        let seconds = text.parse().ok().filter(|seconds| (least..1e9).contains(seconds));
        seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("{} needs seconds, not {text:?}", self.option))
    }

    /// Reads on from the file that the next word names.
    pub(super) fn include(&mut self) -> Result<()> {
        let path = PathBuf::from(self.value()?);
        self.files += 1;
        if self.files > 1 {
            return Err(format!("{} may be given only once", self.option));
        }
        let words = configuration(&path, &hosts::read_text(&path)?)?;
        self.rest = words.into_iter().chain(self.rest.drain(..)).collect();
        Ok(())
    }
}

/// The command line that a configuration file stands for.
fn configuration(path: &Path, text: &str) -> Result<Vec<OsString>> {
    let mut programs = Vec::new();
    let mut program = String::new();
    // The empty line ends a last one that asks to be continued.
    for line in ferrule_core::text_lines(text).chain([""]).filter(|line| !line.trim_start().starts_with('#')) {
        let line = std::mem::take(&mut program) + line.trim_end();
        match (shlex::split(&line), line.strip_suffix('\\')) {
            (Some(words), _) => programs.push(words),
            (None, Some(start)) => program = format!("{start} "),
            (None, None) => return Err(format!("{}: a quote is not closed in {line:?}", path.display())),
        }
    }
    // A colon at the start or the end of a line adds nothing to the line's end.
    let programs = programs.iter().flat_map(|words| words.split(|word| word == ":")).filter(|it| !it.is_empty());
    Ok(programs.collect::<Vec<_>>().join(&":".to_owned()).into_iter().map(Into::into).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configuration_file_has_a_program_a_line() {
        let clean = "# job\n-n 1 a 'x y' : # C:\\\n\n-n 2 \\ \n# why\n b\n";
        for end in ["\n", "\r\n", "\r"] {
            let words = configuration("f".as_ref(), &clean.replace('\n', end)).unwrap();
            assert_eq!(words, ["-n", "1", "a", "x y", ":", "-n", "2", "b"], "{end:?}");
        }
    }
}
