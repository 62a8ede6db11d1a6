//! A site's own defaults, in `etc/ferrule.conf` under the installation.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, OsString, c_void};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Settings, unknown};
use crate::error::Result;
use crate::{ensure, error};

const FILE: &str = "etc/ferrule.conf";
const LONGEST_FILE: u64 = 64 << 10;
/// A longer name is not near any setting's, and finding the nearest would take long.
const LONGEST_NAME: usize = 100;

/// The lines of a file, whether they end in a line feed, a carriage return or both.
pub fn text_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r'))
}

/// The settings that a site has chosen. Each value is valid.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SiteDefaults {
    values: BTreeMap<&'static str, String>,
    warnings: Vec<String>,
}

impl SiteDefaults {
    /// Reads the file of the installation that has this code in its `lib` or its `bin`, if there is such a file.
    pub fn of_installation() -> Result<Self> {
        let Some(path) = own_file().and_then(|file| Some(file.ancestors().nth(2)?.join(FILE))) else {
            return Ok(Self::default());
        };
        let mut bytes = Vec::new();
        match File::open(&path).and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut bytes)) {
            Ok(_) => Self::parse(&path, &bytes),
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(Self::default()),
            Err(cause) => Err(error!(Other, "cannot read {}: {cause}", path.display())),
        }
    }

    /// Reads lines of `NAME=VALUE`, as a shell's script would set them, from the `bytes` of a file at `path`.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() as u64 <= LONGEST_FILE, Arg, "{} is longer than the limit of 64 KiB", path.display());
        let (text, mut defaults, mut trial) = (String::from_utf8_lossy(bytes), Self::default(), Settings::default());
        for (number, line) in (1..).zip(text_lines(text.trim_start_matches('\u{feff}'))) {
            let place = format!("{}, line {number}", path.display());
            let line = line.split('#').next().unwrap_or_default().trim();
            if line.is_empty() {
                continue;
            }
            let assignment = line.split_once('=').map(|(name, value)| (name.trim().to_uppercase(), value.trim()));
            let assignment = assignment.filter(|(name, _)| name.len() <= LONGEST_NAME);
            let (name, value) = assignment.ok_or_else(|| error!(Arg, "{place}: {line:?} is not NAME=VALUE"))?;
            let (name, value) = (name.trim_start_matches("EXPORT ").trim_start(), value.trim_matches(['"', '\'']));
            let Some(setting) = Settings::find(name) else {
                defaults.warnings.push(format!("{place}: {}", unknown(name)));
                continue;
            };
            setting.apply(&mut trial, value).map_err(|cause| error!(Arg, "{place}: {cause}"))?;
            defaults.values.insert(setting.name, value.into());
        }
        Ok(defaults)
    }

    /// Each as an environment variable.
    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.values.iter().map(|(name, value)| (name.into(), value.into()))
    }

    /// One for each name that is not a setting.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// The library or the program that has this code, with links followed.
fn own_file() -> Option<PathBuf> {
    let object_at = |address: *const c_void| {
        // SAFETY: `dladdr` takes any address, and the structure is plain pointers.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null()).then_some(info)
        }
    };
    let own = object_at(own_file as *const c_void)?;
    // SAFETY: the call has no preconditions.
    let program = object_at(unsafe { libc::getauxval(libc::AT_PHDR) } as *const c_void);
    // The loader knows the program only by the name that it was started under.
    if program.is_some_and(|program| program.dli_fbase == own.dli_fbase) {
        return std::env::current_exe().ok();
    }
    // SAFETY: the name belongs to the object that this code is in, so it stays loaded.
    Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(own.dli_fname) }.to_bytes())).canonicalize().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<SiteDefaults> {
        SiteDefaults::parse(Path::new("site.conf"), text.as_bytes())
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let clean = parse("FERRULE_SPINS=9\nFERRULE_LOG=all\n").unwrap();
        assert_eq!(Settings::from_variables(clean.variables()).unwrap().0.spins, 9);
        let saved = "\u{feff}# Ours\r\n\r\n  ferrule_spins = 9 # measured\r\nexport FERRULE_LOG=\"all\"";
        assert_eq!(parse(saved).unwrap(), clean);
        assert_eq!(parse(&saved.replace('\n', "")).unwrap(), clean);
    }

    #[test]
    fn a_mistake_names_its_line() {
        let message = |text| parse(text).unwrap_err().to_string();
        assert_eq!(message("\nFERRULE_SPINS 9"), "site.conf, line 2: \"FERRULE_SPINS 9\" is not NAME=VALUE");
        assert!(message("FERRULE_STATS=2").starts_with("site.conf, line 1: FERRULE_STATS is \"2\", but must be"));
        assert!(message(&"\n".repeat(1 << 20)).ends_with("longer than the limit of 64 KiB"));
        let warning = "site.conf, line 1: FERRULE_SPIN is not a setting. Did you mean FERRULE_SPINS?";
        assert_eq!(parse("FERRULE_SPIN=9").unwrap().warnings(), [warning]);
    }
}
