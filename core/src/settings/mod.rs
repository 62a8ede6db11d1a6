//! The settings: a typed table, filled from the site's defaults and then from the environment.

mod site;
mod table;
mod types;

use std::ffi::OsString;
use std::time::Duration;

pub use self::site::SiteDefaults;
pub use self::table::{Setting, Settings};
pub use self::types::{Algorithm, InitialErrhandler, Topics, Value};
use crate::error;
use crate::error::Result;

const PREFIX: &str = "FERRULE_";

impl Settings {
    /// Reads the site's defaults and the environment. Also gives a warning for each name that is not a setting.
    pub fn from_environment() -> Result<(Self, Vec<String>)> {
        let site = SiteDefaults::of_installation()?;
        let (settings, warnings) = Self::from_variables(site.variables().chain(std::env::vars_os()))?;
        Ok((settings, [site.warnings(), &warnings].concat()))
    }

    /// Reads only these variables. A later one overrides an earlier one, unless it is empty.
    pub fn from_variables(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<(Self, Vec<String>)> {
        let (mut settings, mut warnings) = (Self::default(), Vec::new());
        for (name, value) in variables {
            let name = name.to_string_lossy();
            if name.starts_with(PREFIX) {
                match Self::find(&name) {
                    Some(setting) => setting.apply(&mut settings, &value.to_string_lossy())?,
                    None => warnings.push(unknown(&name)),
                }
            }
        }
        Ok((settings, warnings))
    }

    fn find(name: &str) -> Option<&'static Setting> {
        Self::ALL.iter().find(|setting| setting.name == name)
    }

    /// `FERRULE_LINK_TIMEOUT` as a time.
    pub fn link_timeout(&self) -> Duration {
        Duration::from_secs(self.link_timeout.into())
    }
}

impl Setting {
    fn apply(&self, settings: &mut Settings, value: &str) -> Result<()> {
        let (text, Self { name, form, .. }) = (value.trim().to_lowercase(), self);
        let is_valid = text.is_empty() || (self.set)(settings, &text).is_some();
        is_valid.then_some(()).ok_or_else(|| error!(Arg, "{name} is {value:?}, but must be {form}"))
    }
}

/// The warning for a name that is not a setting.
fn unknown(name: &str) -> String {
    let (names, upper) = (Settings::ALL.iter().map(|setting| setting.name), name.to_uppercase());
    let nearest = names.min_by_key(|known| strsim::damerau_levenshtein(known, &upper)).expect("there are settings");
    format!("{name} is not a setting. Did you mean {nearest}?")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, value: &str) -> Result<(Settings, Vec<String>)> {
        Settings::from_variables([(name.into(), value.into())])
    }

    fn shown(name: &str, value: &str) -> String {
        (Settings::find(name).unwrap().get)(&read(name, value).unwrap().0).to_string()
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(shown("FERRULE_TRANSPORTS", " TCP, shm\r"), "tcp,shm");
        assert_eq!(shown("FERRULE_LOG", "Fallback, transport"), "transport,fallback");
        assert_eq!(shown("FERRULE_LOG", "debug"), shown("FERRULE_LOG", "1"));
        assert_eq!(shown("FERRULE_BCAST_ALGORITHM", "RING"), "ring");
        assert_eq!(read("FERRULE_UNEXPECTED_BYTES", "2 MiB").unwrap().0.unexpected_bytes, 2 << 20);
        assert!(read("FERRULE_STATS", "Yes").unwrap().0.stats);
        assert_eq!(read("FERRULE_VERBS_PKEY", "0X80aB").unwrap().0.verbs_pkey, Some(0x80ab));
        assert_eq!(read("FERRULE_VERBS_RELAXED_ORDERING", "Off").unwrap().0.verbs_relaxed_ordering, Some(false));
        assert_eq!(read("FERRULE_TRANSPORTS", "").unwrap(), (Settings::default(), vec![]));
    }

    #[test]
    fn a_bad_value_names_the_setting_and_its_form() {
        let message = read("FERRULE_TRANSPORTS", "shm,udp").unwrap_err().to_string();
        assert!(message.starts_with("FERRULE_TRANSPORTS is \"shm,udp\", but must be a comma"), "{message}");
        assert!(read("FERRULE_UNEXPECTED_BYTES", "99999999999999g").is_err());
        assert!(read("FERRULE_VERBS_GID_INDEX", "256").is_err());
        assert!(read("FERRULE_RDMA_RAILS", "0").unwrap_err().to_string().ends_with("a number from 1 to 4"));
        let message = read("FERRULE_GATHER_ALGORITHM", "ring").unwrap_err().to_string();
        assert!(message.ends_with("must be one of auto, binomial, direct"), "{message}");
    }

    #[test]
    fn an_unknown_name_draws_the_nearest() {
        let (_, warnings) = read("FERRULE_TRANSPORT", "tcp").unwrap();
        assert_eq!(warnings, ["FERRULE_TRANSPORT is not a setting. Did you mean FERRULE_TRANSPORTS?"]);
    }

    #[test]
    fn the_docs_page_shows_the_table() {
        let row =
            |it: &Setting| format!("| `{}` | {} | `{}` | {} |\n", it.name, it.form, it.default.to_uppercase(), it.help);
        let rows: String = Settings::ALL.iter().map(row).collect();
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md")).unwrap();
        assert!(page.to_lowercase().contains(&rows.to_lowercase()), "docs/settings.md must contain:\n{rows}");
    }
}
