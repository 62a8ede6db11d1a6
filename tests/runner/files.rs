//! Where things are, and the files that tests read, write and build.

use std::fs::{self, File};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use nix::fcntl::{Flock, FlockArg};

use crate::command::{export, patiently, run};
use crate::{cargo, options};

/// An absolute path, which is one word when it is formatted into a command.
#[derive(Clone)]
pub(crate) struct Quoted(PathBuf);

impl Quoted {
    pub(crate) fn at(&self, below: impl AsRef<Path>) -> Self {
        Self(self.0.join(below))
    }
}

impl Deref for Quoted {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl fmt::Display for Quoted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&shlex::try_quote(&self.0.to_string_lossy()).map_err(|_| fmt::Error)?)
    }
}

/// The checkout.
pub(crate) fn root() -> Quoted {
    Quoted(Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into())
}

/// A file in its `tests`.
pub(crate) fn source(name: &str) -> Quoted {
    root().at("tests").at(name)
}

/// The installation.
pub(crate) fn prefix() -> Quoted {
    Quoted(options().prefix.clone())
}

/// The test's own directory.
pub(crate) fn here() -> Quoted {
    Quoted(env::current_dir().unwrap())
}

/// The directory that all tests of this run have in common.
pub(crate) fn shared() -> Quoted {
    Quoted(options().shared.clone().unwrap())
}

/// The directory of some outside software, which `ci/fetch` downloads on first use.
pub(crate) fn fetch(name: &str) -> Quoted {
    Quoted(patiently(|| run(format!("{}/ci/fetch {name}", root()))).stdout.trim_end().into())
}

/// Installs the Debian packages that are missing.
pub(crate) fn install(packages: &str) {
    patiently(|| run(format!("{}/ci/setup {packages}", root())));
}

/// The directory of this machine's libraries below `usr/lib`.
pub(crate) fn multiarch() -> String {
    run("gcc -print-multiarch").stdout.trim_end().into()
}

pub(crate) fn read(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

/// Writes a file, and makes its directory.
pub(crate) fn write(path: &str, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(here().join(path).parent().unwrap()).and_then(|()| fs::write(path, contents)).unwrap();
}

pub(crate) fn exists(path: &str) -> bool {
    Path::new(path).exists()
}

/// Writes a shell script that can be run.
pub(crate) fn write_script(path: &str, lines: impl AsRef<str>) {
    write(path, format!("#!/bin/sh\n{}\n", lines.as_ref()));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Has the test's commands look in this directory first.
pub(crate) fn put_first_in_path(directory: &Path) {
    export("PATH", format!("{}:{}", directory.display(), env::var("PATH").unwrap()));
}

/// The names in a directory, in order.
pub(crate) fn list(directory: impl AsRef<Path>) -> Vec<String> {
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().to_string_lossy().into_owned();
    let mut names: Vec<_> = fs::read_dir(directory).unwrap().map(name).collect();
    names.sort();
    names
}

/// A file or a directory of this `name` that the first test to need it `make`s, for all tests of the run.
pub(crate) fn once(name: &str, make: impl FnOnce(&Quoted)) -> Quoted {
    let (path, unfinished) = (shared().at(name), shared().at(format!("{name}.part")));
    if !path.exists() {
        let _lock =
            Flock::lock(File::create(shared().join(format!("{name}.lock"))).unwrap(), FlockArg::LockExclusive).unwrap();
        if !path.exists() {
            make(&unfinished);
            fs::rename(&*unfinished, &*path).unwrap();
        }
    }
    path
}

/// A C program of `tests`, such as `launch/hello`, compiled.
pub(crate) fn built(name: &str) -> Quoted {
    // The launcher's reports name lines, which optimisation would merge. The other programs check much data.
    let level = if name.starts_with("launch/") { 0 } else { 2 };
    let compile = |program: &Quoted| {
        drop(run(format!("mpicc -g -O{level} -Wall -Werror -pthread {}.c -o {program}", source(name))))
    };
    once(&name.replace('/', "-"), compile)
}

/// Puts such a program in the test's directory.
pub(crate) fn compile(name: &str) {
    fs::copy(&*built(name), name.rsplit('/').next().unwrap()).unwrap();
}

/// The program of a test or an example of the workspace, by the name of its target.
pub(crate) fn rust_program(name: &str) -> Quoted {
    once(name, |program| {
        let built =
            cargo::artifacts().into_iter().find(|artifact| artifact.name == name).expect("there is such a target");
        fs::copy(built.executable, &**program).unwrap();
    })
}

/// Such as `stuck.c:16\b`: a pattern for the first line of a file of `tests` that has a `mark`.
pub(crate) fn line_of(file: &str, mark: &str) -> String {
    let line = read(&*source(file)).lines().position(|line| line.contains(mark)).expect("the file has that mark");
    format!(r"{}:{}\b", file.rsplit('/').next().unwrap(), line + 1)
}
