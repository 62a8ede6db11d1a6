//! Starts an MPI job. See `mpiexec --help`.

fn main() -> std::process::ExitCode {
    ferrule_launcher::mpiexec(std::env::args_os().skip(1).collect()).into()
}
