//! `ferrule info`.

use std::process::ExitCode;

use ferrule_core::{Settings, probe_transport};
use ferrule_gpu::Cuda;

use crate::{Result, prefix, print, settings};

pub(crate) fn describe() -> Result<ExitCode> {
    let settings = settings()?;
    let mut report = format!("Ferrule {}, MPI 5.0\n", env!("CARGO_PKG_VERSION"));
    report.extend(prefix().map(|prefix| format!("Installed in {}\n", prefix.display())));
    report += &format!("Topology from {}\n", if cfg!(feature = "hwloc") { "hwloc" } else { "sysfs" });
    report += &match Cuda::load().and_then(|driver| driver.version()) {
        Ok(version) => format!("GPU memory through NVIDIA's driver, which here has CUDA {version}\n"),
        Err(error) => format!("GPU memory through NVIDIA's driver, which is not here: {error}\n"),
    };

    report += "\nTransports\n";
    for kind in Settings::default().transports {
        let mut alone = settings.clone();
        alone.transports = vec![kind];
        let available = |device: Option<String>| device.map_or("available".into(), |it| format!("available ({it})"));
        let state = match probe_transport(kind, &alone).map(available) {
            Ok(state) if !settings.transports.contains(&kind) => state + ", but not in FERRULE_TRANSPORTS",
            Ok(state) if probe_transport(kind, &settings).is_ok() => state,
            Ok(state) => format!("{state}, but used only with FERRULE_TRANSPORTS=shm,{kind}"),
            Err(error) => format!("not available: {error}").replace('\n', &format!("\n{:13}", "")),
        };
        report += &format!("  {:<10} {state}\n", kind.name());
    }

    report += "\nSettings\n";
    for setting in Settings::ALL {
        report += &format!("  {}={}\n      {}\n", setting.name, (setting.get)(&settings), setting.help);
    }
    print(&report)
}
