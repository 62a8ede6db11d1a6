//! Hints, as keys and values in the order that they were first set.

mod memory_kinds;

use self::memory_kinds::ASSERTED_KINDS;
pub use self::memory_kinds::MEMORY_KINDS;
pub(crate) use self::memory_kinds::supported_kinds;
use crate::{Result, ensure, error};

/// An `MPI_Info`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info(Vec<(String, String)>);

impl Info {
    /// The longest key, in bytes.
    pub const MAX_KEY: usize = 255;
    /// The longest value, in bytes.
    pub const MAX_VALUE: usize = 1024;

    /// No hints.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Sets or replaces a key's value.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let (max_key, max_value) = (Self::MAX_KEY, Self::MAX_VALUE);
        ensure!((1..=max_key).contains(&key.len()), InfoKey, "the key has {} bytes, not 1 to {max_key}", key.len());
        ensure!(value.len() <= max_value, InfoValue, "the value has {} bytes; the limit is {max_value}", value.len());
        match self.0.iter_mut().find(|(known, _)| known == key) {
            Some((_, old)) => value.clone_into(old),
            None => self.0.push((key.into(), value.into())),
        }
        Ok(())
    }

    /// A key's value.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|(known, value)| (known == key).then_some(value))
    }

    /// A key's value, if it is `true` or `false`.
    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.trim().to_lowercase().parse().ok()
    }

    /// Removes a key that is set.
    pub fn delete(&mut self, key: &str) -> Result<()> {
        let place = self.iter().position(|(known, _)| known == key);
        self.0.remove(place.ok_or_else(|| error!(InfoNokey, "the key {key:?} is not set"))?);
        Ok(())
    }

    /// The keys and their values.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Hints with the library's own defaults.
    pub(crate) fn of(pairs: &[(&str, &str)]) -> Self {
        Self(pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect())
    }

    /// Takes from `hints` the values of the keys already set, except words that a true-or-false key cannot have.
    pub(crate) fn update(&mut self, hints: &Self) {
        self.take_asserted_kinds(hints);
        for (key, value) in self.0.iter_mut().filter(|(key, _)| key != ASSERTED_KINDS) {
            if value.parse::<bool>().is_ok() {
                *value = hints.flag(key).map_or_else(|| value.clone(), |flag| flag.to_string());
            } else if let Some(new) = hints.get(key) {
                new.clone_into(value);
            }
        }
    }
}
