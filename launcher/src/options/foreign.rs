//! The options of Open MPI's, MPICH's, Intel MPI's and Cray's launchers that are not Ferrule's own.
//!
//! Each is another spelling of something that Ferrule does, or is ignored with a notice, or is refused with the nearest
//! thing to use instead.

use super::Options;
use super::output::Pattern;
use super::words::Words;
use crate::Result;
use crate::hosts::Scheduler;
use crate::tree::Login;

/// They change nothing that a program computes. Each has its number of values, and the reason.
const IGNORED: [(&[&str], usize, &str); 6] = [
    (&["prefix"], 1, "every host runs this mpiexec, from the path that it has here"),
    (&["arch"], 1, "the hosts alone decide where ranks run"),
    (&["membind"], 1, "memory goes where it is first touched. For another policy, start the program with numactl"),
    (&["get-stack-traces"], 0, "at the time limit, mpiexec always shows the ranks' stacks"),
    (&["nooversubscribe"], 0, "only max_slots in a hostfile limits a host's ranks"),
    (&["tune", "am"], 1, "Ferrule's own defaults for a site are in etc/ferrule.conf"),
];

const REFUSED: [(&[&str], &str); 4] = [
    (&["xterm"], "Start the terminal as the program: `mpiexec -n 2 xterm -hold -e ./program`."),
    (
        &["gdba", "debug", "tv"],
        "Use `mpiexec -n 2 --gdb 0 ./program`, or start mpiexec under a debugger that knows MPIR.",
    ),
    (&["gtool", "gtoolfile"], "Start the tool as one of the programs: `mpiexec -n 1 TOOL ./program : -n 3 ./program`."),
    (&["trace", "aps", "mps"], "--profile-to and --timeline show where the time goes."),
];

/// Takes an option that is not Ferrule's own. False if it is nobody's.
pub(super) fn apply(name: &str, words: &mut Words, options: &mut Options) -> Result<bool> {
    let placement = &mut options.placement;
    match name {
        // Other launchers need these for what Ferrule does anyway.
        "oversubscribe" | "allow-run-as-root" | "ordered-output" | "enable-x" | "disable-x" => {}
        "use-hwthread-cpus" => placement.map_modifiers.push("HWTCPUS".into()),
        "cpus-per-proc" | "cpus-per-rank" | "depth" | "d" => {
            placement.map_modifiers.push(format!("PE={}", words.count()?))
        }
        "pernode" => options.ranks_per_host = Some(1),
        "npersocket" => placement.map_by = Some(format!("ppr:{}:package", words.count()?)),
        "rr" => placement.map_by = Some("node".into()),
        "bynode" | "byslot" | "bycore" | "bysocket" => placement.map_by = Some(name["by".len()..].into()),
        "bind-to-core" | "bind-to-socket" | "bind-to-none" => placement.bind_to = Some(name["bind-to-".len()..].into()),
        "cpu-bind" => placement.bind_to = Some(cpu_bind(&words.text()?)),
        "display-map" | "print-rank-map" | "v" | "verbose" => options.shows.map = true,
        "display-allocation" => options.shows.allocation = true,
        "output-filename" | "output-directory" => words.read(|text| options.output.read_directory(text))?,
        "timestamp-output" => options.output.has_time_stamps = true,
        "merge-stderr-to-stdout" => options.output.is_merged = true,
        "prepend-pattern" => options.output.label = words.read(Pattern::parse)?,
        "disable-auto-cleanup" | "enable-recovery" => options.outlives_ranks = true,
        "check_mpi" | "check-mpi" => options.set("FERRULE_CHECK", "1"),
        "mca" | "gmca" | "omca" | "prtemca" | "pmixmca" => {
            let (name, value) = (words.text()?, words.text()?);
            if !take_parameter(&name, &value, options)? {
                options.notices.push(format!("ignoring Open MPI's setting {name} = {value}"));
            }
        }
        "launcher" | "bootstrap" => options.login = words.read(login)?,
        "rmk" => {
            let name = words.text()?;
            options.scheduler = Scheduler::named(&name).filter(|scheduler| scheduler.is_allocated());
            if options.scheduler.is_none() && name != "user" {
                options.notices.push(format!("ignoring {} {name}: this is no allocation of that", words.option));
            }
        }
        _ => return ignore_or_refuse(name, words, options),
    }
    Ok(true)
}

fn ignore_or_refuse(name: &str, words: &mut Words, options: &mut Options) -> Result<bool> {
    if let Some((_, instead)) = REFUSED.iter().find(|(names, _)| names.contains(&name)) {
        return Err(format!("Ferrule has no {}. {instead}", words.option));
    }
    let Some((_, values, reason)) = IGNORED.iter().find(|(names, ..)| names.contains(&name)) else { return Ok(false) };
    (0..*values).try_for_each(|_| words.value().map(drop))?;
    options.notices.push(format!("ignoring {}: {reason}", words.option));
    Ok(true)
}

/// The parameters of Open MPI that mean something here. They may also be variables, after `OMPI_MCA_`.
const PARAMETERS: [&str; 7] = [
    "btl_tcp_if_exclude",
    "btl_tcp_if_include",
    "btl_tcp_port_min_v4",
    "btl_tcp_port_range_v4",
    "mpi_ft_enable",
    "plm_rsh_agent",
    "plm_ssh_agent",
];

/// Takes those that are in the environment, as if they came first on the command line.
pub(super) fn take_variables(options: &mut Options) -> Result<()> {
    for name in PARAMETERS {
        if let Some(value) = std::env::var(format!("OMPI_MCA_{name}")).ok().filter(|value| !value.is_empty()) {
            take_parameter(name, &value, options)?;
        }
    }
    Ok(())
}

/// False if it means nothing here.
fn take_parameter(name: &str, value: &str, options: &mut Options) -> Result<bool> {
    let number = || value.parse().ok().filter(|&it| it > 0).ok_or_else(|| format!("{name} needs a number of a port"));
    match name {
        "mpi_ft_enable" => options.outlives_ranks = !["0", "false", "no"].contains(&&*value.to_ascii_lowercase()),
        "btl_tcp_if_include" => options.set("FERRULE_TCP_INTERFACES", value),
        "btl_tcp_if_exclude" => options.set("FERRULE_TCP_INTERFACES", &format!("^{value}")),
        "btl_tcp_port_min_v4" => options.ports.0 = Some(number()?),
        "btl_tcp_port_range_v4" => options.ports.1 = Some(number()?),
        // A list of commands is Open MPI's default, of which it takes the first that exists.
        "plm_rsh_agent" | "plm_ssh_agent" => options.use_rsh(value.split(" : ").next().unwrap_or_default())?,
        _ => return Ok(false),
    }
    if name.starts_with("btl_tcp_port") {
        let (first, count) = (options.ports.0.unwrap_or(1024), options.ports.1.unwrap_or(u16::MAX));
        options.set("FERRULE_TCP_PORTS", &format!("{first}-{}", first.saturating_add(count - 1)));
    }
    Ok(true)
}

/// Says what to use instead of Intel MPI's variables for placement, which would otherwise do nothing in silence.
pub(super) fn notice_of_pinning(options: &Options) -> Option<String> {
    let given = options.programs.iter().flat_map(|program| &program.environment.set).chain(&options.environment.set);
    let name = given.filter_map(|(name, _)| name.to_str()).find(|name| name.starts_with("I_MPI_PIN_"))?;
    Some(format!("ignoring {name}: `--map-by slot:PE=N` gives each rank N cores, and --cpu-list chooses them"))
}

/// `--bind-to` for the value of Cray's `--cpu-bind`.
fn cpu_bind(text: &str) -> String {
    match text.trim_start_matches("verbose,") {
        "depth" => "hwthread".into(),
        text => text
            .strip_prefix("list:")
            .map_or(text.into(), |list| format!("user:{}", list.replace(',', "+").replace(':', ","))),
    }
}

/// `None` leaves the way to the scheduler.
fn login(name: &str) -> Result<Option<Login>> {
    Ok(match (&*name.to_ascii_lowercase(), Scheduler::named(name)) {
        ("ssh", _) => Some(Login::Ssh),
        ("rsh", _) => Some(Login::Shell(vec!["rsh".into()])),
        ("fork", _) => Some(Login::Fork),
        ("pbsdsh", _) => Some(Login::of(Scheduler::Pbs)),
        (_, Some(scheduler)) => scheduler.is_allocated().then(|| Login::of(scheduler)),
        _ => return Err("it is not ssh, rsh, fork, slurm, pbs, lsf or sge. --rsh names any other command".into()),
    })
}
