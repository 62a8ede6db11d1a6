//! Generates the exported functions and the constants from the API table.

use std::path::Path;
use std::{env, fs, io};

use ferrule_table::{Table, c};

fn main() -> io::Result<()> {
    const PROCEDURES: &str = "src/procedures";
    println!("cargo::rerun-if-changed={PROCEDURES}");
    let out = env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("cargo sets OUT_DIR"))?;
    let table = Table::read();
    let implementations = c::Implementations::find(Path::new(PROCEDURES))?;
    fs::write(Path::new(&out).join("entries.rs"), c::entries(&table, &implementations))?;
    fs::write(Path::new(&out).join("constants.rs"), c::constants(&table))
}
