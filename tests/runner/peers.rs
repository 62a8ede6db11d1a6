//! Other MPIs, for building programs as their users do.

use crate::command::run;
use crate::files::{Quoted, fetch, multiarch};

/// Debian's build of another MPI, which is unpacked but not installed.
#[derive(Clone, Copy)]
pub(crate) enum Peer {
    Mpich,
    OpenMpi,
}

impl Peer {
    pub(crate) fn name(self) -> &'static str {
        ["mpich", "openmpi"][self as usize]
    }

    pub(crate) fn home(self) -> Quoted {
        fetch(["debian-mpich", "openmpi-4"][self as usize])
    }

    pub(crate) fn lib(self) -> Quoted {
        self.home().at("usr/lib").at(multiarch())
    }

    /// The directory of its headers.
    pub(crate) fn include(self) -> Quoted {
        self.lib().at(self.name()).at("include")
    }

    /// Runs a `compiler` with its headers, modules and libraries. The result has an RPATH to them.
    pub(crate) fn build(self, compiler: &str) {
        let (lib, name) = (self.lib(), self.name());
        let libraries = match self {
            Self::Mpich => format!("-L{lib} -lmpichfort -lmpich"),
            Self::OpenMpi => {
                format!("-L{lib}/openmpi/lib -lmpi_usempif08 -lmpi_usempi_ignore_tkr -lmpi_mpifh -lmpi_cxx -lmpi")
            }
        };
        let include = format!("-I{} -I{lib}/fortran/gfortran-mod-15/{name}", self.include());
        run(format!(
            "{compiler} {include} -Wl,--as-needed,--allow-shlib-undefined,--disable-new-dtags,-rpath,{lib} {libraries}"
        ));
    }
}

/// Open MPI's launcher, of Debian's packages that are unpacked at `home`.
pub(crate) fn orterun(home: &Quoted) -> String {
    let options = "--allow-run-as-root --oversubscribe --mca plm isolated --mca oob_tcp_if_include lo";
    format!("OPAL_DESTDIR={home} LD_LIBRARY_PATH={} {home}/usr/bin/orterun {options}", library_path(home))
}

/// The directories of libraries among Debian's packages that are unpacked at `home`.
pub(crate) fn library_path(home: &Quoted) -> String {
    format!("{0}:{0}/blas:{0}/lapack", home.at("usr/lib").at(multiarch()))
}
