//! `ferrule exec`: runs a program on Ferrule's libraries, whatever its RPATH says.
//!
//! It has the dynamic linker consult `launcher/redirect.c`, which keeps the program's own MPI out of the process.

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::IntoRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, io};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use crate::{Result, prefix};

const REDIRECT: &str = "libferrule_redirect.so";
/// Room for the thread-local variables of most programs' libraries. `redirect.c` says why they need it.
const STATIC_TLS: &str = "glibc.rtld.optional_static_tls=4096";
/// Under an auditor, the clean-up that Valgrind has glibc do at exit frees memory that was never allocated.
const NO_FREERES: &str = "--run-libc-freeres=no";

pub(crate) fn run(command: &[OsString]) -> Result<ExitCode> {
    let lib = prefix()?.join("lib");
    let lib = listable(&lib).map_err(|error| format!("cannot read {}: {error}", lib.display()))?;
    let list = |paths: Vec<PathBuf>| env::join_paths(paths).expect("no path has a colon");
    let auditors = paths_in("LD_AUDIT").into_iter().filter(|auditor| !auditor.ends_with(REDIRECT));
    let error = Command::new(&command[0])
        .args(&command[1..])
        .env("LD_AUDIT", list(auditors.chain([lib.join(REDIRECT)]).collect()))
        .env("GLIBC_TUNABLES", list([STATIC_TLS.into()].into_iter().chain(paths_in("GLIBC_TUNABLES")).collect()))
        .env("VALGRIND_OPTS", format!("{NO_FREERES} {}", env::var("VALGRIND_OPTS").unwrap_or_default()))
        // This is for a program that asks for `libmpi.so` where there is none.
        .env("LD_LIBRARY_PATH", list([lib].into_iter().chain(paths_in("LD_LIBRARY_PATH")).collect()))
        .exec();
    eprintln!("ferrule: cannot run {}: {error}", command[0].display());
    Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }.into())
}

fn paths_in(variable: &str) -> Vec<PathBuf> {
    env::var_os(variable).filter(|list| !list.is_empty()).iter().flat_map(env::split_paths).collect()
}

/// A name for `directory` without the characters at which the loader splits its lists.
fn listable(directory: &Path) -> io::Result<PathBuf> {
    if !directory.as_os_str().as_encoded_bytes().iter().any(|byte| b" :;".contains(byte)) {
        return Ok(directory.into());
    }
    let directory = File::open(directory)?;
    fcntl(&directory, FcntlArg::F_SETFD(FdFlag::empty()))?;
    Ok(format!("/proc/{}/fd/{}", std::process::id(), directory.into_raw_fd()).into())
}
