//! The hints that tune a file's accesses: the standard's, and those that programs give to ROMIO.
//!
//! A value may be in any letter case, and a number of bytes may end in K, M or G. MPI lets a library ignore any hint,
//! so a value that cannot be read leaves the old one in force, and only the log tells of it.

use super::config_list::ConfigList;
use crate::settings::Typed;
use crate::{Info, log};

const BUFFER: usize = 4 << 20;
pub(super) const SMALLEST_BUFFER: usize = 4 << 10;
/// A place in a buffer must fit 32 bits.
pub(super) const LARGEST_BUFFER: usize = 1 << 30;

/// Whether to use a technique.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Switch {
    Automatic,
    Enable,
    Disable,
}

impl Switch {
    fn parse(text: &str) -> Option<Self> {
        match text {
            "automatic" | "auto" => Some(Self::Automatic),
            "enable" | "enabled" => Some(Self::Enable),
            "disable" | "disabled" => Some(Self::Disable),
            _ => bool::parse(text).map(|is_on| if is_on { Self::Enable } else { Self::Disable }),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Automatic => "automatic",
            Self::Enable => "enable",
            Self::Disable => "disable",
        }
    }
}

/// How a file is spread over storage servers, as far as that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Striping {
    /// The bytes of a stripe.
    pub(super) unit: Option<usize>,
    /// The servers that the stripes are dealt to.
    pub(super) factor: Option<usize>,
}

/// What the program has asked for. The fields are named after their keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Hints {
    collective_buffering: bool,
    cb_read: Switch,
    cb_write: Switch,
    no_indep_rw: bool,
    pub(super) cb_buffer_size: usize,
    pub(super) cb_nodes: Option<usize>,
    pub(super) cb_config_list: Option<ConfigList>,
    pub(super) striping: Striping,
    /// The aggregators for each storage server.
    pub(super) co_ratio: Option<usize>,
    ds_read: Switch,
    ind_rd_buffer_size: usize,
    ind_wr_buffer_size: usize,
}

impl Default for Hints {
    fn default() -> Self {
        Self {
            collective_buffering: true,
            cb_read: Switch::Automatic,
            cb_write: Switch::Automatic,
            no_indep_rw: false,
            cb_buffer_size: BUFFER,
            cb_nodes: None,
            cb_config_list: None,
            striping: Striping::default(),
            co_ratio: None,
            ds_read: Switch::Automatic,
            ind_rd_buffer_size: BUFFER,
            ind_wr_buffer_size: BUFFER,
        }
    }
}

/// Reads a value, as it is after trimming and in lower case.
pub(super) fn read<T>(key: &str, value: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let parsed = parse(&value.trim().to_lowercase());
    if parsed.is_none() {
        tracing::warn!(target: log::FALLBACK, "the hint {key} cannot be {value:?}, and is ignored");
    }
    parsed
}

impl Hints {
    /// Takes the values of the keys that it knows.
    pub(super) fn update(&mut self, new: &Info) {
        for (key, value) in new.iter() {
            read(key, value, |text| self.set(key, text));
        }
    }

    /// `None` if the key is known and cannot have this value.
    fn set(&mut self, key: &str, text: &str) -> Option<()> {
        let number = || usize::parse(text.strip_prefix('+').unwrap_or(text));
        let (positive, switch) = (|| number().filter(|&number| number > 0), || Switch::parse(text));
        let flag = || switch().filter(|&switch| switch != Switch::Automatic).map(|switch| switch == Switch::Enable);
        let buffer = || number().map(|bytes| bytes.clamp(SMALLEST_BUFFER, LARGEST_BUFFER));
        match key {
            "collective_buffering" => self.collective_buffering = flag()?,
            "romio_cb_read" => self.cb_read = switch()?,
            "romio_cb_write" => self.cb_write = switch()?,
            "romio_no_indep_rw" => self.no_indep_rw = flag()?,
            "cb_buffer_size" => self.cb_buffer_size = buffer()?,
            "cb_nodes" => self.cb_nodes = Some(number()?.max(1)),
            "cb_config_list" => self.cb_config_list = Some(ConfigList::parse(text)?),
            "striping_unit" => self.striping.unit = Some(positive()?),
            // It asks Lustre for all its servers, whose number only Lustre knows.
            "striping_factor" if text == "-1" => self.striping.factor = None,
            "striping_factor" => self.striping.factor = Some(positive()?),
            "romio_lustre_co_ratio" => self.co_ratio = Some(positive()?),
            "romio_ds_read" => self.ds_read = switch()?,
            "ind_rd_buffer_size" => self.ind_rd_buffer_size = buffer()?,
            "ind_wr_buffer_size" => self.ind_wr_buffer_size = buffer()?,
            _ => {}
        }
        Some(())
    }

    /// Whether a collective access goes through aggregators. The hint for its direction counts before the general ones.
    pub(super) fn aggregation(&self, writing: bool) -> Switch {
        match if writing { self.cb_write } else { self.cb_read } {
            Switch::Automatic if !self.collective_buffering => Switch::Disable,
            Switch::Automatic if self.no_indep_rw => Switch::Enable,
            switch => switch,
        }
    }

    /// Whether nothing is known of stripes, and nothing is wished for the aggregators.
    fn leave_aggregators_open(&self) -> bool {
        self.cb_nodes.is_none() && self.cb_config_list.is_none() && self.striping == Striping::default()
    }

    /// Whether, besides, nothing is wished for the length of reads.
    pub(super) fn leave_reads_open(&self) -> bool {
        self.leave_aggregators_open() && self.ind_rd_buffer_size == BUFFER
    }

    /// Whether, besides, nothing is wished for collective writes.
    pub(super) fn leave_writes_open(&self) -> bool {
        self.leave_aggregators_open() && self.cb_buffer_size == BUFFER && self.aggregation(true) == Switch::Automatic
    }

    /// The bytes that a rank stages at a time, when it goes alone.
    pub(super) fn stage(&self, writing: bool) -> usize {
        if writing { self.ind_wr_buffer_size } else { self.ind_rd_buffer_size }
    }

    /// A read takes in holes that are shorter than this. The `usual` length is a setting.
    pub(super) fn sieve_gap(&self, usual: usize) -> usize {
        match self.ds_read {
            Switch::Automatic => usual,
            Switch::Enable => self.ind_rd_buffer_size,
            Switch::Disable => 0,
        }
    }

    /// The keys and values of those that are in force as they stand. The others depend on the choice of aggregators.
    pub(super) fn report(&self) -> impl Iterator<Item = (&'static str, String)> {
        let always = [
            ("collective_buffering", self.collective_buffering.to_string()),
            ("romio_cb_read", self.cb_read.name().into()),
            ("romio_cb_write", self.cb_write.name().into()),
            ("romio_no_indep_rw", self.no_indep_rw.to_string()),
            ("romio_ds_read", self.ds_read.name().into()),
            // Sieving would write the holes of a view, and so need locks.
            ("romio_ds_write", Switch::Disable.name().into()),
            ("ind_rd_buffer_size", self.ind_rd_buffer_size.to_string()),
            ("ind_wr_buffer_size", self.ind_wr_buffer_size.to_string()),
        ];
        let if_known = [
            ("striping_unit", self.striping.unit),
            ("striping_factor", self.striping.factor),
            ("romio_lustre_co_ratio", self.co_ratio),
        ];
        always.into_iter().chain(if_known.into_iter().filter_map(|(key, number)| Some((key, number?.to_string()))))
    }
}

/// For `cargo fuzz`: reads lines of a key, a space and a value. What is then reported must mean the same.
#[cfg(fuzzing)]
pub fn fuzz_file_hints(text: &str) {
    let (mut hints, mut again) = (Hints::default(), Hints::default());
    hints.update(&Info::of(&text.lines().filter_map(|line| line.split_once(' ')).collect::<Vec<_>>()));
    hints.report().for_each(|(key, value)| again.set(key, &value).expect("a reported value can be read"));
    assert!(hints.report().eq(again.report()));
    if let Some(list) = &hints.cb_config_list {
        assert_eq!(ConfigList::parse(&list.to_string()).as_ref(), Some(list));
    }
}
