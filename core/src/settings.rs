//! Every `FERRULE_*` setting, declared once. The table also yields `ferrule info`, the docs page and MPI_T's variables.

use std::ffi::OsString;

use ferrule_transports::Kind;

use crate::{Result, error};

/// A setting's value, for tools.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// On or off.
    Flag(bool),
    /// A number of bytes.
    Bytes(usize),
    /// Anything else, as a user would write it.
    Text(String),
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Flag(on) => u8::from(*on).fmt(f),
            Self::Bytes(bytes) => bytes.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// A type that settings can have.
trait Typed: Sized {
    /// What a valid value looks like.
    const FORM: &str;

    /// Reads trimmed text in lower case.
    fn parse(text: &str) -> Option<Self>;

    fn value(&self) -> Value;
}

impl Typed for bool {
    const FORM: &str = "1 or 0";

    fn parse(text: &str) -> Option<Self> {
        match text {
            "1" | "true" | "yes" | "on" => Some(true),
            "0" | "false" | "no" | "off" => Some(false),
            _ => None,
        }
    }

    fn value(&self) -> Value {
        Value::Flag(*self)
    }
}

impl Typed for usize {
    const FORM: &str = "a number of bytes, which may end in K, M or G";

    fn parse(text: &str) -> Option<Self> {
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = unit.trim_start().trim_end_matches('b').trim_end_matches('i');
        let power = ["", "k", "m", "g"].iter().position(|&known| known == unit)?;
        digits.parse::<Self>().ok()?.checked_mul(1 << (10 * power))
    }

    fn value(&self) -> Value {
        Value::Bytes(*self)
    }
}

impl Typed for String {
    const FORM: &str = "a name";

    fn parse(text: &str) -> Option<Self> {
        Some(text.into())
    }

    fn value(&self) -> Value {
        Value::Text(self.clone())
    }
}

impl Typed for Vec<Kind> {
    const FORM: &str = "a comma-separated list from shm, verbs, libfabric and tcp";

    fn parse(text: &str) -> Option<Self> {
        let kinds = [Kind::Shm, Kind::Verbs, Kind::Libfabric, Kind::Tcp];
        let names = text.split([',', ' ']).filter(|name| !name.is_empty());
        names.map(|name| kinds.into_iter().find(|kind| kind.name() == name)).collect()
    }

    fn value(&self) -> Value {
        Value::Text(self.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(","))
    }
}

/// One row of the table.
pub struct Setting {
    /// The environment variable.
    pub name: &'static str,
    /// Its value when it is unset or empty.
    pub default: &'static str,
    /// What a valid value looks like.
    pub form: &'static str,
    /// What it does.
    pub help: &'static str,
    /// Its value in a set of settings.
    pub get: fn(&Settings) -> Value,
    set: fn(&mut Settings, &str) -> Option<()>,
}

macro_rules! settings {
    ($($(#[doc = $help:literal])+ $name:literal $field:ident: $type:ty = $default:literal;)+) => {
        /// The values of all settings.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Settings {
            $($(#[doc = $help])+ pub $field: $type,)+
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: Typed::parse($default).expect("the default is valid"),)+ }
            }
        }

        impl Settings {
            /// The table.
            pub const ALL: &[Setting] = &[$(Setting {
                name: $name,
                default: $default,
                form: <$type>::FORM,
                help: concat!($($help),+).trim_ascii(),
                get: |settings| settings.$field.value(),
                set: |settings, text| Typed::parse(text).map(|value| settings.$field = value),
            },)+];
        }
    };
}

settings! {
    /// The transports allowed. A peer that none of them reaches is an error.
    "FERRULE_TRANSPORTS" transports: Vec<Kind> = "shm,verbs,libfabric,tcp";
    /// The device or port that verbs uses, such as `mlx5_0` or `mlx5_0:1`. By default, the nearest of the fastest.
    "FERRULE_VERBS_DEVICE" verbs_device: String = "auto";
    /// At finalize, print on stderr what each transport has carried.
    "FERRULE_STATS" stats: bool = "0";
    /// Look for mistakes in the program, as `mpiexec --check` does. All ranks need the same value.
    "FERRULE_CHECK" check: bool = "0";
    /// At finalize, print where the time went, as `mpiexec --profile` does. All ranks need the same value.
    "FERRULE_PROFILE" profile: bool = "0";
    /// The memory that a rank spends on messages that arrive before their receive. Past it, senders wait for theirs.
    "FERRULE_UNEXPECTED_BYTES" unexpected_bytes: usize = "64m";
}

const PREFIX: &str = "FERRULE_";

impl Settings {
    /// Reads the environment. Also gives a warning for each `FERRULE_*` name that is not a setting.
    pub fn from_environment() -> Result<(Self, Vec<String>)> {
        Self::from_variables(std::env::vars_os())
    }

    fn from_variables(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<(Self, Vec<String>)> {
        let (mut settings, mut warnings) = (Self::default(), Vec::new());
        for (name, value) in variables {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            if let Some(setting) = Self::ALL.iter().find(|setting| setting.name == name) {
                let text = value.trim().to_lowercase();
                if !text.is_empty() {
                    (setting.set)(&mut settings, &text)
                        .ok_or_else(|| error!(Arg, "{name} is {value:?}, but must be {}", setting.form))?;
                }
            } else if name.starts_with(PREFIX) {
                let names = Self::ALL.iter().map(|setting| setting.name);
                let nearest = names.min_by_key(|known| strsim::damerau_levenshtein(known, &name.to_uppercase()));
                warnings.extend(nearest.map(|nearest| format!("{name} is not a setting. Did you mean {nearest}?")));
            }
        }
        Ok((settings, warnings))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, value: &str) -> Result<(Settings, Vec<String>)> {
        Settings::from_variables([(name.into(), value.into())])
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(read("FERRULE_TRANSPORTS", " TCP, shm\r").unwrap().0.transports, [Kind::Tcp, Kind::Shm]);
        assert_eq!(read("FERRULE_UNEXPECTED_BYTES", "2 MiB").unwrap().0.unexpected_bytes, 2 << 20);
        assert!(read("FERRULE_STATS", "Yes").unwrap().0.stats);
        assert_eq!(read("FERRULE_TRANSPORTS", "").unwrap(), (Settings::default(), vec![]));
    }

    #[test]
    fn a_bad_value_names_the_setting_and_its_form() {
        let message = read("FERRULE_TRANSPORTS", "shm,udp").unwrap_err().to_string();
        assert!(message.starts_with("FERRULE_TRANSPORTS is \"shm,udp\", but must be a comma"), "{message}");
        assert!(read("FERRULE_UNEXPECTED_BYTES", "99999999999999g").is_err());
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
