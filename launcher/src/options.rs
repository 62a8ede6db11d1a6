//! The command line of `mpiexec`: the standard's, with the spellings that MPICH's and Open MPI's users type.
//!
//! Long options with one dash, and programs separated by `:`, are beyond the usual parsers.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ferrule_bootstrap::settings;
use ferrule_core::{Settings, SiteDefaults};

use crate::Result;
use crate::hosts::{self, Host, MAX_RANKS};
use crate::wire::Placement;

/// The argument that makes `mpiexec` a node's relay, which starts its agent.
pub(crate) const AGENT: &str = "--agent";

/// The default for `--timeout`, by the name that test suites know from MPICH.
const TIMEOUT_VARIABLE: &str = "MPIEXEC_TIMEOUT";

pub(crate) enum Invocation {
    Help,
    Version,
    Agent,
    Run(Box<Options>),
}

#[derive(Default)]
pub(crate) struct Options {
    /// Empty only when the job is the process that started `mpiexec`.
    pub(crate) programs: Vec<Program>,
    pub(crate) environment: Environment,
    pub(crate) ranks_per_host: Option<u32>,
    pub(crate) placement: Placement,
    pub(crate) rsh: Option<Vec<String>>,
    fan_out: Option<u32>,
    pub(crate) host_timeout: Option<Duration>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) on_deadlock: OnDeadlock,
    pub(crate) label: bool,
    pub(crate) universe: Option<u32>,
}

impl Options {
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
    pub(crate) hosts: Vec<Host>,
    pub(crate) directory: Option<PathBuf>,
    pub(crate) path: Option<OsString>,
    pub(crate) environment: Environment,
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
            _ => {}
        }
        let mut words = Words { rest: arguments.into(), option: String::new(), files: 0 };
        let mut options = Options::default();
        options.environment.site = SiteDefaults::of_installation().map_err(|error| error.to_string())?;
        if let Some(seconds) = std::env::var_os(TIMEOUT_VARIABLE).filter(|seconds| !seconds.is_empty()) {
            options.timeout =
                Some(Words { rest: [seconds].into(), option: TIMEOUT_VARIABLE.into(), files: 0 }.seconds()?);
        }
        loop {
            let mut program = Program::default();
            while let Some(name) = words.next_option() {
                match name.as_str() {
                    "" => break,
                    "h" | "help" => return Ok(Self::Help),
                    "V" | "version" => return Ok(Self::Version),
                    name => apply(name, &mut words, &mut options, &mut program)?,
                }
            }
            program.words.extend(std::iter::from_fn(|| words.rest.pop_front()).take_while(|word| word != ":"));
            if program.words.is_empty() {
                return Err("no program to run. Try `mpiexec -n 2 ./program`, or `mpiexec --help`.".into());
            }
            options.programs.push(program);
            if words.rest.is_empty() {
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
            environment.set.extend(assignment(&word).or_else(|| std::env::var_os(&word).map(|value| (word, value))));
        }
        "envlist" | "genvlist" => environment.only = Some(words.text()?.split(',').map(Into::into).collect()),
        "envnone" | "genvnone" => environment.only = Some(Vec::new()),
        "envall" | "genvall" => environment.only = None,
        "ppn" | "N" | "npernode" | "perhost" => options.ranks_per_host = Some(words.count()?),
        "map-by" => options.placement.map_by = Some(words.text()?),
        "bind-to" => options.placement.bind_to = Some(words.text()?),
        "report-bindings" => options.placement.report = true,
        "rsh" | "launcher-exec" => {
            let command = shlex::split(&words.text()?).filter(|command| !command.is_empty());
            let mut command =
                command.ok_or_else(|| format!("{} needs a command, with its quotes closed", words.option))?;
            // Relays run it too, and they are in another directory.
            if let Some(path) = std::path::absolute(&command[0]).ok().filter(|_| command[0].contains('/')) {
                command[0] = path.to_str().unwrap_or(&command[0]).into();
            }
            options.rsh = Some(command);
        }
        "fan-out" => options.fan_out = Some(words.count()?),
        "host-timeout" => options.host_timeout = Some(words.seconds()?),
        "timeout" => options.timeout = Some(words.seconds()?),
        "on-deadlock" => {
            options.on_deadlock = match words.text()?.to_lowercase().as_str() {
                "report" => OnDeadlock::Report,
                "abort" => OnDeadlock::Abort,
                "ignore" => OnDeadlock::Ignore,
                other => return Err(format!("{} needs report, abort or ignore, not {other:?}", words.option)),
            }
        }
        "l" | "prepend-rank" | "tag-output" => options.label = true,
        "check" | "profile" => environment.set.push((format!("FERRULE_{}", name.to_uppercase()).into(), "1".into())),
        "usize" => options.universe = Some(words.count()?),
        "configfile" => words.include()?,
        // Other launchers need these for what Ferrule does anyway.
        "oversubscribe" | "allow-run-as-root" | "use-hwthread-cpus" => {}
        "mca" => eprintln!("mpiexec: ignoring Open MPI's setting {} = {}", words.text()?, words.text()?),
        _ => return Err(unknown(&words.option, name)),
    }
    Ok(())
}

fn unknown(option: &str, name: &str) -> String {
    let documented = include_str!("help.txt").split([' ', ',', '\n']).filter(|word| word.starts_with('-'));
    let distance = |known: &&str| strsim::damerau_levenshtein(known.trim_start_matches('-'), name);
    match documented.min_by_key(distance).filter(|known| distance(known) <= name.len() / 3) {
        Some(known) => format!("unknown option {option}. Did you mean {known}?"),
        None => format!("unknown option {option}. `mpiexec --help` lists the options."),
    }
}

/// Splits `NAME=VALUE`.
pub(crate) fn assignment(word: &OsStr) -> Option<(OsString, OsString)> {
    let (name, value) = word.as_bytes().split_at(word.as_bytes().iter().position(|&byte| byte == b'=')?);
    Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
}

/// The words not yet read.
struct Words {
    rest: VecDeque<OsString>,
    /// The option being read, as it was typed.
    option: String,
    /// How many configuration files have been read.
    files: u32,
}

impl Words {
    /// The name of the next option, if one comes next. It is empty for `--`.
    fn next_option(&mut self) -> Option<String> {
        self.rest.front().filter(|word| word.as_bytes().starts_with(b"-"))?;
        let mut word = self.rest.pop_front()?;
        if let Some((name, value)) = assignment(&word) {
            self.rest.push_front(value);
            word = name;
        }
        self.option = word.to_string_lossy().into_owned();
        Some(self.option.trim_start_matches('-').to_owned())
    }

    fn value(&mut self) -> Result<OsString> {
        self.rest.pop_front().ok_or_else(|| format!("{} needs a value", self.option))
    }

    fn text(&mut self) -> Result<String> {
        self.value()?.into_string().map_err(|word| format!("{} needs text, not {word:?}", self.option))
    }

    fn count(&mut self) -> Result<u32> {
        let text = self.text()?;
        let count = text.trim().parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
        count.ok_or_else(|| format!("{} needs a number from 1 to {MAX_RANKS}, not {text:?}", self.option))
    }

    fn seconds(&mut self) -> Result<Duration> {
        let text = self.text()?;
        let seconds = text.parse().ok().filter(|&seconds| seconds > 0.0 && seconds < 1e9);
        seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("{} needs seconds, not {text:?}", self.option))
    }

    /// Reads on from the file that the next word names.
    fn include(&mut self) -> Result<()> {
        let path = PathBuf::from(self.value()?);
        self.files += 1;
        if self.files > 1 {
            return Err(format!("{} may be given only once", self.option));
        }
        let words = configuration(&path, &hosts::read_text(&path)?)?;
        self.rest = words.into_iter().chain(self.rest.drain(..)).collect();
        Ok(())
    }
}

/// The command line that a configuration file stands for.
fn configuration(path: &Path, text: &str) -> Result<Vec<OsString>> {
    let mut programs = Vec::new();
    let mut program = String::new();
    // The empty line ends a last one that asks to be continued.
    for line in ferrule_core::text_lines(text).chain([""]).filter(|line| !line.trim_start().starts_with('#')) {
        let line = std::mem::take(&mut program) + line.trim_end();
        match (shlex::split(&line), line.strip_suffix('\\')) {
            (Some(words), _) => programs.push(words),
            (None, Some(start)) => program = format!("{start} "),
            (None, None) => return Err(format!("{}: a quote is not closed in {line:?}", path.display())),
        }
    }
    // A colon at the start or the end of a line adds nothing to the line's end.
    let programs = programs.iter().flat_map(|words| words.split(|word| word == ":")).filter(|it| !it.is_empty());
    Ok(programs.collect::<Vec<_>>().join(&":".to_owned()).into_iter().map(Into::into).collect())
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
    fn mistakes_are_named() {
        let error = |line| parse(line).err().unwrap();
        assert!(error("-n two a").contains("\"two\""));
        assert!(error("-n 0 a").contains("from 1"));
        assert!(error("-n").contains("-n needs a value"));
        assert!(error("-n 2").contains("no program"));
        assert!(error("--hostfiel h a").contains("Did you mean -hostfile?"));
    }

    #[test]
    fn a_configuration_file_has_a_program_a_line() {
        let clean = "# job\n-n 1 a 'x y' : # C:\\\n\n-n 2 \\ \n# why\n b\n";
        for end in ["\n", "\r\n", "\r"] {
            let words = configuration("f".as_ref(), &clean.replace('\n', end)).unwrap();
            assert_eq!(words, ["-n", "1", "a", "x y", ":", "-n", "2", "b"], "{end:?}");
        }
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
