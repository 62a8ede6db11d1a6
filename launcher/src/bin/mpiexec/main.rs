//! Starts an MPI job. See `mpiexec --help`.

mod mpir;

fn main() -> std::process::ExitCode {
    ferrule_launcher::mpiexec_with(std::env::args_os().skip(1).collect(), mpir::publish).into()
}
