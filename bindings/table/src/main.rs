//! `ferrule-table DIRECTORY` writes the generated files under `DIRECTORY`.

use std::path::PathBuf;
use std::{env, fs, io};

use ferrule_table::{Table, c, fortran, manual, pascal};

fn main() -> io::Result<()> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [directory] = &arguments[..] else {
        return Err(io::Error::other("usage: ferrule-table DIRECTORY"));
    };
    let table = Table::read();
    let files = [c::files(&table), fortran::files(&table), pascal::files(&table), manual::files(&table)];
    for (name, text) in files.into_iter().flatten() {
        let path = directory.join(name);
        // A file that is already right keeps its time, so that make rebuilds only what changed.
        if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
            fs::create_dir_all(path.parent().unwrap_or(directory))?;
            fs::write(path, text)?;
        }
    }
    Ok(())
}
