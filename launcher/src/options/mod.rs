//! The command line of `mpiexec`: the standard's, with the spellings that MPICH's and Open MPI's users type.
//!
//! Long options with one dash, and programs separated by `:`, are beyond the usual parsers.

mod foreign;
mod output;
mod soft;
mod words;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ferrule_bootstrap::settings;
use ferrule_core::{Settings, SiteDefaults};

use self::output::Pattern;
pub(crate) use self::output::{Output, Writer};
use self::soft::SoftSizes;
use self::words::Words;
pub(crate) use self::words::assignment;
use crate::Result;
use crate::hosts::{self, Host, RankFile, Scheduler};
use crate::tree::{Login, callback};
use crate::wire::{Placement, Readers, Stream};

/// The argument that makes `mpiexec` a node's relay, which starts its agent.
pub(crate) const AGENT: &str = "--ferrule-agent";

/// The default for `--timeout`, by the name that test suites know from MPICH.
const TIMEOUT_VARIABLE: &str = "MPIEXEC_TIMEOUT";

pub(crate) enum Invocation {
    Help,
    Version,
    Agent,
    /// The two ends of a [call back](callback), with their arguments.
    AwaitCall(Vec<OsString>),
    CallingAgent(Vec<OsString>),
    Run(Box<Options>),
}

#[derive(Default)]
pub(crate) struct Options {
    /// Empty only when the job is the process that started `mpiexec`.
    pub(crate) programs: Vec<Program>,
    pub(crate) environment: Environment,
    pub(crate) ranks_per_host: Option<u32>,
    pub(crate) placement: Placement,
    pub(crate) rank_file: Option<RankFile>,
    /// Where ranks start whose program names no directory.
    pub(crate) directory: Option<PathBuf>,
    /// The one whose allocation this is, if the user has said which.
    scheduler: Option<Scheduler>,
    rsh: Option<Vec<String>>,
    login: Option<Login>,
    /// The first and the number of the ports that Open MPI's parameters have named.
    ports: (Option<u16>, Option<u16>),
    fan_out: Option<u32>,
    pub(crate) host_timeout: Option<Duration>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) on_deadlock: OnDeadlock,
    /// `--with-ft`: the job goes on when a rank or a host is lost.
    pub(crate) outlives_ranks: bool,
    pub(crate) grace: Option<Duration>,
    pub(crate) readers: Readers,
    /// `--gdb`: the readers run under the debugger.
    pub(crate) is_debugged: bool,
    pub(crate) timeline: Option<PathBuf>,
    pub(crate) profiles: Vec<(PathBuf, Format)>,
    pub(crate) output: Output,
    pub(crate) shows: Shows,
    pub(crate) universe: Option<u32>,
    /// What the user is told of options that do nothing, unless `is_quiet`.
    notices: Vec<String>,
    pub(crate) is_quiet: bool,
}

/// What a profile is written as.
#[derive(Clone, Copy)]
pub(crate) enum Format {
    Html,
    Json,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("html" | "htm") => Ok(Self::Html),
            Some("json") => Ok(Self::Json),
            _ => Err(format!("--profile-to needs a file that ends in .html or .json, not {path:?}")),
        }
    }
}

/// What `mpiexec` is to print of the job, besides its bindings.
#[derive(Default)]
pub(crate) struct Shows {
    pub(crate) allocation: bool,
    pub(crate) map: bool,
    pub(crate) exits: bool,
}

impl Options {
    pub(crate) fn scheduler(&self) -> Option<Scheduler> {
        self.scheduler.or_else(Scheduler::current)
    }

    pub(crate) fn login(&self) -> Login {
        let chosen = self.rsh.clone().map(Login::Shell).or(self.login.clone());
        chosen.or_else(|| self.scheduler().map(Login::of)).unwrap_or(Login::Ssh)
    }

    pub(crate) fn notices(&self) -> impl Iterator<Item = String> {
        self.notices.iter().cloned().chain(foreign::notice_of_pinning(self)).filter(|_| !self.is_quiet)
    }

    /// Sets a variable for all ranks.
    fn set(&mut self, name: &str, value: &str) {
        self.environment.set.push((name.into(), value.into()));
    }

    fn use_rsh(&mut self, line: &str) -> Result<()> {
        let mut command =
            shlex::split(line).filter(|it| !it.is_empty()).ok_or("give a command, with its quotes closed")?;
        // Relays run it too, and they are in another directory.
        if let Some(path) = std::path::absolute(&command[0]).ok().filter(|_| command[0].contains('/')) {
            command[0] = path.to_str().unwrap_or(&command[0]).into();
        }
        self.rsh = Some(command);
        Ok(())
    }

    /// Takes the value of `--map-by`, which may name a rank file.
    fn map_by(&mut self, text: String) -> Result<()> {
        let mut words = text.split(':');
        if !words.next().is_some_and(|first| first.eq_ignore_ascii_case("rankfile")) {
            self.placement.map_by = Some(text);
            return Ok(());
        }
        let mut path = None;
        for word in words {
            match word.split_once('=') {
                Some((key, value)) if key.eq_ignore_ascii_case("file") => path = Some(value),
                _ => self.placement.map_modifiers.push(word.into()),
            }
        }
        let path = path.ok_or("--map-by rankfile needs its file, as in rankfile:file=NAME")?;
        RankFile::read(path.as_ref()).map(|file| self.rank_file = Some(file))
    }

    /// Takes the value of `--display`.
    fn display(&mut self, list: &str) -> Result<()> {
        for topic in list.split(':').next().unwrap_or_default().to_ascii_lowercase().split(',') {
            match topic {
                "map" | "map-devel" => self.shows.map = true,
                "allocation" | "alloc" => self.shows.allocation = true,
                "bindings" | "bind" => self.placement.report = true,
                _ => {
                    return Err(format!(
                        "{topic:?} is not map, allocation or bindings. `ferrule topo` shows the machine"
                    ));
                }
            }
        }
        Ok(())
    }

    /// The ranks' `FERRULE_LINK_TIMEOUT`, which holds for the connections to their hosts too.
    pub(crate) fn link_timeout(&self) -> Result<Duration> {
        let first = self.programs.first().map_or(&self.environment, |program| &program.environment);
        let variable = first.resolve(&self.environment).remove_entry(OsStr::new("FERRULE_LINK_TIMEOUT"));
        let (settings, _) = Settings::from_variables(variable).map_err(|error| error.to_string())?;
        Ok(settings.link_timeout())
    }

    /// The most hosts that one process logs in to. This concerns no rank, so it does not matter what they are passed.
    pub(crate) fn fan_out(&self) -> Result<u32> {
        let variables = self.environment.site.variables().chain(std::env::vars_os());
        let variables = variables.chain(self.environment.set.iter().cloned());
        let settings = Settings::from_variables(variables.filter(|(name, _)| name == "FERRULE_FAN_OUT"));
        Ok(self.fan_out.unwrap_or(settings.map_err(|error| error.to_string())?.0.fan_out))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum OnDeadlock {
    #[default]
    Report,
    Abort,
    Ignore,
}

#[derive(Default)]
pub(crate) struct Program {
    /// The executable, then its arguments.
    pub(crate) words: Vec<OsString>,
    pub(crate) ranks: Option<u32>,
    pub(crate) soft: Option<SoftSizes>,
    pub(crate) hosts: Vec<Host>,
    pub(crate) directory: Option<PathBuf>,
    pub(crate) path: Option<OsString>,
    pub(crate) environment: Environment,
    /// The variables that `-x` has named for it.
    pub(crate) exported: Vec<OsString>,
}

/// What ranks are to find in their environment.
#[derive(Default)]
pub(crate) struct Environment {
    /// The variables of `mpiexec` that are passed on, if not all.
    only: Option<Vec<OsString>>,
    pub(crate) set: Vec<(OsString, OsString)>,
    /// They are passed on, so that all hosts have the same, and so that they reach programs with a library of their
    /// own.
    site: SiteDefaults,
}

impl Environment {
    /// The variables of a program that has these options, in a job that has `global`.
    pub(crate) fn resolve(&self, global: &Self) -> BTreeMap<OsString, OsString> {
        let only = self.only.as_ref().or(global.only.as_ref());
        let inherited = std::env::vars_os().filter(|(name, _)| only.is_none_or(|only| only.contains(name)));
        let mut all: BTreeMap<_, _> = inherited.chain(global.set.iter().chain(&self.set).cloned()).collect();
        for (name, default) in global.site.variables() {
            if all.get(&name).is_none_or(|value| value.is_empty()) {
                all.insert(name, default);
            }
        }
        all
    }
}

impl Invocation {
    pub(crate) fn parse(arguments: Vec<OsString>) -> Result<Self> {
        match &arguments[..] {
            [only] if only == AGENT => return Ok(Self::Agent),
            [only] if only == ferrule_bootstrap::pmi::ADOPT => return Ok(Self::Run(Box::default())),
            [first, rest @ ..] if first == callback::AWAIT => return Ok(Self::AwaitCall(rest.into())),
            [first, rest @ ..] if first == callback::CALL => return Ok(Self::CallingAgent(rest.into())),
            _ => {}
        }
        let mut words = Words::new("", arguments);
        let mut options = Options::default();
        options.environment.site = SiteDefaults::of_installation().map_err(|error| error.to_string())?;
        if let Some(seconds) = std::env::var_os(TIMEOUT_VARIABLE).filter(|seconds| !seconds.is_empty()) {
            options.timeout = Some(Words::new(TIMEOUT_VARIABLE, [seconds]).seconds()?);
        }
        foreign::take_variables(&mut options)?;
        loop {
            let mut program = Program::default();
            while let Some(name) = words.next_option() {
                match name.as_str() {
                    "" => break,
                    "h" | "help" => return Ok(Self::Help),
                    "V" | "version" | "info" => return Ok(Self::Version),
                    name => apply(name, &mut words, &mut options, &mut program)?,
                }
            }
            program.words.extend(std::iter::from_fn(|| words.rest.pop_front()).take_while(|word| word != ":"));
            if program.words.is_empty() {
                return Err("no program to run. Try `mpiexec -n 2 ./program`, or `mpiexec --help`.".into());
            }
            // They are set for the whole job, but a later program's `-x` must not change this one's value.
            let exported = options.environment.set.iter().filter(|(name, _)| program.exported.contains(name));
            program.environment.set = exported.chain(&program.environment.set).cloned().collect();
            options.programs.push(program);
            if words.rest.is_empty() {
                if options.is_debugged && !options.readers.is_one() {
                    options.output.label_unless_chosen();
                }
                return Ok(Self::Run(Box::new(options)));
            }
        }
    }
}

fn apply(name: &str, words: &mut Words, options: &mut Options, program: &mut Program) -> Result<()> {
    let environment = if name.starts_with("env") { &mut program.environment } else { &mut options.environment };
    match name {
        "n" | "np" | "c" => program.ranks = Some(words.count()?),
        "host" | "hosts" | "H" => program.hosts.extend(hosts::parse_list(&words.text()?)?),
        "f" | "hostfile" | "machinefile" => program.hosts.extend(hosts::read_file(words.value()?.as_ref())?),
        "wdir" | "wd" => program.directory = Some(words.value()?.into()),
        "gwdir" => options.directory = Some(words.value()?.into()),
        "soft" => program.soft = Some(words.read(SoftSizes::parse)?),
        "path" => program.path = Some(words.value()?),
        "initial-errhandler" => {
            let setting = settings::initial_errhandler(&words.text()?);
            let (variable, name) = setting.map_err(|reason| format!("{} {reason}", words.option))?;
            program.environment.set.push((variable.into(), name.into()));
        }
        "memory-alloc-kinds" => {
            let (variable, list) = settings::memory_alloc_kinds(&words.text()?);
            program.environment.set.push((variable.into(), list.into()));
        }
        "env" | "genv" => {
            let word = words.value()?;
            environment.set.push(assignment(&word).map_or_else(|| words.value().map(|value| (word, value)), Ok)?);
        }
        "x" => {
            let word = words.value()?;
            match assignment(&word).or_else(|| std::env::var_os(&word).map(|value| (word.clone(), value))) {
                Some((name, value)) => {
                    environment.set.push((name.clone(), value));
                    program.exported.push(name);
                }
                None => options.notices.push(format!("ignoring -x {}: there is no such variable", word.display())),
            }
        }
        "envlist" | "genvlist" => environment.only = Some(words.text()?.split(',').map(Into::into).collect()),
        "envnone" | "genvnone" => environment.only = Some(Vec::new()),
        "envall" | "genvall" => environment.only = None,
        "ppn" | "N" | "npernode" | "perhost" => options.ranks_per_host = Some(words.count()?),
        "map-by" => options.map_by(words.text()?)?,
        "rank-by" => options.placement.rank_by = Some(words.text()?),
        "cpu-list" | "cpu-set" => options.placement.map_modifiers.push(format!("PE-LIST={}", words.text()?)),
        "rankfile" | "rf" => options.rank_file = Some(RankFile::read(words.value()?.as_ref())?),
        "display" => words.read(|list| options.display(list))?,
        "print-all-exitcodes" => options.shows.exits = true,
        "iface" => options.set("FERRULE_TCP_INTERFACES", &words.text()?),
        "bind-to" => options.placement.bind_to = Some(words.text()?),
        "report-bindings" => options.placement.report = true,
        "rsh" | "launcher-exec" | "bootstrap-exec" => words.read(|line| options.use_rsh(line))?,
        "fan-out" => options.fan_out = Some(words.count()?),
        "host-timeout" => options.host_timeout = Some(words.seconds()?),
        "timeout" => options.timeout = Some(words.seconds()?),
        "grace" => options.grace = Some(words.seconds_from(0.0)?),
        "on-deadlock" => {
            options.on_deadlock = match words.text()?.to_lowercase().as_str() {
                "report" => OnDeadlock::Report,
                "abort" => OnDeadlock::Abort,
                "ignore" => OnDeadlock::Ignore,
                other => return Err(format!("{} needs report, abort or ignore, not {other:?}", words.option)),
            }
        }
        "with-ft" => options.outlives_ranks = words.read(tolerates_faults)?,
        "l" | "prepend-rank" | "tag-output" => options.output.label = Pattern::rank(),
        "output" => words.read(|text| options.output.read_directives(text))?,
        "outfile-pattern" => words.read(|pattern| options.output.name_files(Stream::Out, pattern))?,
        "errfile-pattern" => words.read(|pattern| options.output.name_files(Stream::Err, pattern))?,
        "stdin" | "s" if options.is_debugged => {
            return Err(format!("{} cannot go with --gdb, which takes the input", words.option));
        }
        "stdin" | "s" => options.readers = words.read(Readers::parse)?,
        "gdb" => (options.readers, options.is_debugged) = (words.read(Readers::parse)?, true),
        "timeline" => options.timeline = Some(words.value()?.into()),
        "profile-to" => {
            let path = PathBuf::from(words.value()?);
            options.profiles.push((path.clone(), Format::of(&path)?));
        }
        "q" | "quiet" => options.is_quiet = true,
        "check" if words.has_value => {
            options.set("FERRULE_CHECK_FAILS", words.read(findings_fail)?);
            options.set("FERRULE_CHECK", "1");
        }
        "check" | "profile" => options.set(&format!("FERRULE_{}", name.to_uppercase()), "1"),
        "usize" => options.universe = Some(words.count()?),
        "configfile" | "app" => words.include()?,
        _ if foreign::apply(name, words, options)? => {}
        _ => return Err(unknown(&words.option, name)),
    }
    Ok(())
}

/// The setting that a value of `--check` stands for.
fn findings_fail(text: &str) -> Result<&'static str> {
    match &*text.to_ascii_lowercase() {
        "fail" | "error" => Ok("1"),
        "warn" => Ok("0"),
        _ => Err("give fail or warn".into()),
    }
}

/// The value of `--with-ft`.
fn tolerates_faults(text: &str) -> Result<bool> {
    match &*text.to_ascii_lowercase() {
        "mpi" | "ulfm" | "yes" | "true" => Ok(true),
        "no" | "false" => Ok(false),
        _ => Err("give mpi, ulfm or no".into()),
    }
}

fn unknown(option: &str, name: &str) -> String {
    let documented = include_str!("../help.txt").split([' ', ',', '\n']).filter(|word| word.starts_with('-'));
    let distance = |known: &&str| strsim::damerau_levenshtein(known.trim_start_matches('-'), name);
    match documented.min_by_key(distance).filter(|known| distance(known) <= name.len() / 3) {
        Some(known) => format!("unknown option {option}. Did you mean {known}?"),
        None => format!("unknown option {option}. `mpiexec --help` lists the options."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options> {
        match Invocation::parse(line.split(' ').map(Into::into).collect())? {
            Invocation::Run(options) => Ok(*options),
            _ => panic!("{line} runs nothing"),
        }
    }

    #[test]
    fn options_end_at_the_program_and_start_again_after_a_colon() {
        let options = parse("-np 2 a -n 5 : --n=3 -- -b").unwrap();
        assert_eq!(options.programs[0].words, ["a", "-n", "5"]);
        assert_eq!(options.programs[1].words, ["-b"]);
        assert_eq!([options.programs[0].ranks, options.programs[1].ranks], [Some(2), Some(3)]);
    }

    #[test]
    fn a_programs_variable_beats_the_jobs() {
        let options = parse("-genvnone -env A 1 -genv A 2 -x B=x=y -genv C=3 a : b").unwrap();
        let of = |i: usize| options.programs[i].environment.resolve(&options.environment).into_values();
        assert_eq!(of(0).collect::<Vec<_>>(), ["1", "x=y", "3"]);
        assert_eq!(of(1).collect::<Vec<_>>(), ["2", "x=y", "3"]);
    }

    #[test]
    fn each_program_keeps_what_it_has_exported() {
        let options = parse("-genvnone -x A=1 -x B=1 -genv B 2 a : -x A=3 b : c").unwrap();
        let of = |i: usize| Vec::from_iter(options.programs[i].environment.resolve(&options.environment).into_values());
        assert_eq!([of(0), of(1), of(2)], [["1", "2"], ["3", "2"], ["3", "2"]]);
    }

    #[test]
    fn mistakes_are_named() {
        let error = |line| parse(line).err().unwrap();
        assert!(error("-n two a").contains("\"two\""));
        assert!(error("-n 0 a").contains("from 1"));
        assert!(error("-n").contains("-n needs a value"));
        assert!(error("-n 2").contains("no program"));
        assert!(error("--hostfiel h a").contains("Did you mean -hostfile?"));
    }

    #[test]
    fn an_initial_error_handler_and_memory_kinds_are_for_the_program_that_follows() {
        let options =
            parse("-genvnone -initial-errhandler MPI_Errors_Return a : -memory-alloc-kinds cuda,mpi b").unwrap();
        let of = |i: usize| Vec::from_iter(options.programs[i].environment.resolve(&options.environment));
        assert_eq!(of(0), [("FERRULE_INITIAL_ERRHANDLER".into(), "mpi_errors_return".into())]);
        assert_eq!(of(1), [("FERRULE_MEMORY_ALLOC_KINDS".into(), "cuda,mpi".into())]);
        assert!(parse("-initial-errhandler return a").err().unwrap().contains("or mpi_errors_return, not \"return\""));
    }
}
