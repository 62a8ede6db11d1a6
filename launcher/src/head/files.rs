//! The files that ranks' output goes to. The head writes them, so the hosts need not share a file system.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use super::console::Console;
use crate::Result;
use crate::channel::earliest;
use crate::wire::RankId;

/// The most that are open at once. There may be more ranks than descriptors.
const MAX_OPEN: usize = 128;

#[derive(Default)]
pub(super) struct Files {
    created: HashSet<String>,
    open: HashMap<String, File>,
    /// Several ranks may share a file, so each that has output waiting has a console, which keeps lines whole.
    waiting: HashMap<String, Console>,
}

fn failure(path: &str, error: &io::Error) -> String {
    format!("cannot write the job's output to {path}: {error}")
}

impl Files {
    /// Makes an empty file with its directories, unless another rank has it already.
    pub(super) fn create(&mut self, path: String) -> Result<()> {
        if !self.created.contains(&path) {
            let directory = Path::new(&path).parent().map_or(Ok(()), fs::create_dir_all);
            directory.and_then(|()| File::create(&path)).map_err(|error| failure(&path, &error))?;
            self.created.insert(path);
        }
        Ok(())
    }

    pub(super) fn console(&mut self, path: String) -> &mut Console {
        self.waiting.entry(path).or_default()
    }

    pub(super) fn release(&mut self, rank: RankId) {
        self.waiting.values_mut().for_each(|console| console.release(rank));
    }

    /// Lets go of what is held back by `now`, or of `everything`, and says when to call again.
    pub(super) fn advance(&mut self, now: Instant, everything: bool) -> Option<Instant> {
        earliest(self.waiting.values_mut().map(|console| console.advance_or_finish(now, everything)))
    }

    /// Writes what is ready. What cannot be written is dropped.
    pub(super) fn flush(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for (path, console) in self.waiting.iter_mut().filter(|(_, console)| !console.ready.is_empty()) {
            if self.open.len() == MAX_OPEN && !self.open.contains_key(path) {
                self.open.clear();
            }
            let file = self.open.remove(path).map_or_else(|| File::options().append(true).create(true).open(path), Ok);
            let bytes = std::mem::take(&mut console.ready);
            match file.and_then(|mut file| file.write_all(&bytes).map(|()| file)) {
                Ok(file) => _ = self.open.insert(path.clone(), file),
                Err(error) => outcome = Err(failure(path, &error)),
            }
        }
        self.waiting.retain(|_, console| !console.is_idle());
        outcome
    }
}
