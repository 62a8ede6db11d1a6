//! Generates the exported functions and the constants from the API table.

use std::path::Path;
use std::{env, fs, io};

use ferrule_table::{Table, c};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("cargo sets OUT_DIR"))?;
    let table = Table::read();
    fs::write(Path::new(&out).join("entries.rs"), c::entries(&table))?;
    fs::write(Path::new(&out).join("constants.rs"), c::constants(&table))
}
