//! The settings: a typed table, filled from the site's defaults and then from the environment.

mod site;
mod table;
mod types;

use std::ffi::OsString;
use std::time::Duration;

pub use self::site::{SiteDefaults, text_lines};
pub use self::table::{Setting, Settings};
pub(crate) use self::types::Typed;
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
