//! `ferrule-table PROCEDURES DIRECTORY` writes the generated files under `DIRECTORY`. `PROCEDURES` is the directory
//! of the C library's implementations.

use std::path::PathBuf;
use std::{env, fs, io};

use ferrule_table::{Table, c, fortran, pascal};

fn main() -> io::Result<()> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [procedures, directory] = &arguments[..] else {
        return Err(io::Error::other("usage: ferrule-table PROCEDURES DIRECTORY"));
    };
    let table = Table::read();
    let files =
        [c::files(&table, &c::Implementations::find(procedures)?), fortran::files(&table), pascal::files(&table)];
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
