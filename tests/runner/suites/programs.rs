//! The self-checking programs in `tests/programs`, over each transport.
//!
//! A program exits with 0 when all is right. Its comments state
//!
//! - `ranks: N...`, the sizes of the jobs to run;
//! - optionally `wrappers: NAME...`, which wrappers to compile it with, such as `mpicc mpicc_abi`;
//! - optionally `transports: LIST...`, the values of `FERRULE_TRANSPORTS`, which are otherwise `shm` and `tcp`.

use super::prelude::*;

pub(super) struct Program {
    pub(super) name: String,
    pub(super) path: Quoted,
    default_wrapper: &'static str,
}

impl Program {
    pub(super) fn all() -> Vec<Self> {
        Self::all_in(&source("programs"))
    }

    pub(super) fn all_in(directory: &Quoted) -> Vec<Self> {
        let program = |name: String| {
            let default_wrapper = match name.rsplit_once('.')?.1 {
                "c" => "mpicc",
                "cpp" => "mpicxx",
                "pas" => "mpifpc",
                "f" | "f90" | "F90" => "mpifort",
                _ => return None,
            };
            Some(Self { path: directory.at(&name), name, default_wrapper })
        };
        list(&**directory).into_iter().filter_map(program).collect()
    }

    pub(super) fn states(&self, pattern: &str, default: &str) -> Vec<String> {
        let stated = find_all(pattern, &read(&*self.path));
        stated.first().map_or(default, String::as_str).split(' ').map(String::from).collect()
    }

    pub(super) fn sizes(&self) -> Vec<String> {
        self.states(r"ranks: (\d+( \d+)*)", "unstated")
    }

    pub(super) fn wrappers(&self) -> Vec<String> {
        self.states(r"wrappers: (\w+( \w+)*)", self.default_wrapper)
    }

    pub(super) fn transports(&self) -> Vec<String> {
        self.states(r"\* transports: (.*)", "shm tcp")
    }

    /// A program that allocates a shared window can span nodes only if it first asks which ranks share memory.
    pub(super) fn needs_one_node(&self) -> bool {
        let text = read(&*self.path);
        let assumes_sharing = text.contains("MPI_Win_allocate_shared") && !text.contains("MPI_COMM_TYPE_SHARED");
        assumes_sharing || self.transports() == ["shm"]
    }

    /// Builds `./program` with a wrapper of the installation at `prefix`.
    pub(super) fn compile(&self, prefix: &Quoted, wrapper: &str) {
        self.compile_with(prefix, wrapper, "");
    }

    /// The same, with further `options` for the compiler.
    pub(super) fn compile_with(&self, prefix: &Quoted, wrapper: &str, options: &str) {
        let Self { name, path, .. } = self;
        run(format!("cp {path} ."));
        match wrapper {
            "mpifpc" => run(format!("{prefix}/bin/{wrapper} {options} -oprogram {name}")),
            _ => run(format!("{prefix}/bin/{wrapper} -I{} -o program {name} -lm -pthread {options}", self.directory())),
        };
    }

    pub(super) fn directory(&self) -> Quoted {
        here().at(self.path.parent().unwrap())
    }

    /// Runs `./program` at each size and over each transport.
    pub(super) fn run(&self, seconds: u32) {
        for transports in self.transports() {
            for ranks in self.sizes() {
                run(format!("FERRULE_TRANSPORTS={transports} mpiexec --timeout {seconds} -n {ranks} ./program"));
            }
        }
    }
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("programs", Tier::Check);
    for program in Program::all() {
        suite.test(program.name.clone(), move || {
            for wrapper in program.wrappers() {
                program.compile(&prefix(), &wrapper);
                program.run(60);
            }
        });
    }
    suite
}
