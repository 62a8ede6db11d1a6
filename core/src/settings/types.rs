//! The types that settings have, and how each is read.

use ferrule_transports::Kind;
pub(super) use ferrule_transports::tcp::{Interfaces, Ports};

use crate::log;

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
pub(crate) trait Typed: Sized {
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

impl Typed for u32 {
    const FORM: &str = "a number";

    fn parse(text: &str) -> Option<Self> {
        text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| Self::from_str_radix(digits, 16)).ok()
    }

    fn value(&self) -> Value {
        Value::Text(self.to_string())
    }
}

/// `None` leaves the choice to the library.
macro_rules! optional {
    ($($type:ty: $form:literal, $show:literal, $parse:expr;)+) => {$(
        impl Typed for Option<$type> {
            const FORM: &str = concat!("auto, or ", $form);

            fn parse(text: &str) -> Option<Self> {
                if text == "auto" { Some(None) } else { $parse(text)?.try_into().ok().map(Some) }
            }

            fn value(&self) -> Value {
                Value::Text(self.map_or("auto".into(), |value| format!($show, u16::from(value))))
            }
        }
    )+};
}

optional! {
    bool: "1 or 0", "{}", <bool as Typed>::parse;
    u8: "a number from 0 to 255", "{}", u32::parse;
    u16: "a key such as 0x8001", "{:#06x}", u32::parse;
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
        let names = text.split([',', ' ']).filter(|name| !name.is_empty());
        names.map(|name| Kind::SELECTABLE.into_iter().find(|kind| kind.name() == name)).collect()
    }

    fn value(&self) -> Value {
        Value::Text(self.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(","))
    }
}

impl Typed for Interfaces {
    const FORM: &str = "auto, or a comma-separated list of interfaces and subnets, after ^ those to leave out";

    fn parse(text: &str) -> Option<Self> {
        Self::parse(text)
    }

    fn value(&self) -> Value {
        Value::Text(self.to_string())
    }
}

impl Typed for Ports {
    const FORM: &str = "auto, or a range such as 20000-20999";

    fn parse(text: &str) -> Option<Self> {
        Self::parse(text)
    }

    fn value(&self) -> Value {
        Value::Text(self.to_string())
    }
}

/// The sizes of groups. An empty list leaves the choice to the library.
impl Typed for Vec<u32> {
    const FORM: &str = "auto, or a comma-separated list of powers of two, such as 8,64";

    fn parse(text: &str) -> Option<Self> {
        let size = |text| u32::parse(text).filter(|&size| size > 1 && size.is_power_of_two());
        let sizes: Option<Self> = text.split([',', ' ']).filter(|text| !text.is_empty()).map(size).collect();
        if text == "auto" { Some(Self::new()) } else { sizes.filter(|sizes| !sizes.is_empty()) }
    }

    fn value(&self) -> Value {
        let sizes: Vec<_> = self.iter().map(u32::to_string).collect();
        Value::Text(if sizes.is_empty() { "auto".into() } else { sizes.join(",") })
    }
}

/// The error handlers that a process can start with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InitialErrhandler {
    /// `MPI_ERRORS_ARE_FATAL`.
    Fatal,
    /// `MPI_ERRORS_ABORT`.
    Abort,
    /// `MPI_ERRORS_RETURN`.
    Return,
}

impl InitialErrhandler {
    /// As a value of the info key `mpi_initial_errhandler`.
    pub fn name(self) -> &'static str {
        ferrule_bootstrap::settings::ERRHANDLERS[self as usize]
    }
}

impl Typed for InitialErrhandler {
    const FORM: &str = "mpi_errors_are_fatal, mpi_errors_abort or mpi_errors_return";

    fn parse(text: &str) -> Option<Self> {
        [Self::Fatal, Self::Abort, Self::Return].into_iter().find(|handler| handler.name() == text)
    }

    fn value(&self) -> Value {
        Value::Text(self.name().into())
    }
}

/// The topics that `FERRULE_LOG` shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topics(Vec<&'static str>);

impl Topics {
    pub(crate) fn targets(&self) -> &[&'static str] {
        &self.0
    }
}

fn topic_name(target: &str) -> &str {
    target.trim_start_matches("ferrule::")
}

impl Typed for Topics {
    const FORM: &str = "off, all, or a comma-separated list from transport, protocol, algorithm and fallback";

    /// The names of levels, which other programs' logs take, stand for the topics that have events of that level.
    fn parse(text: &str) -> Option<Self> {
        let meant = |word| match (word, <bool as Typed>::parse(word)) {
            ("all" | "debug" | "trace", _) | (_, Some(true)) => Some(log::TOPICS.to_vec()),
            ("info", _) => Some(vec![log::TRANSPORT, log::FALLBACK]),
            ("warn", _) => Some(vec![log::FALLBACK]),
            ("error", _) | (_, Some(false)) => Some(Vec::new()),
            _ => log::TOPICS.into_iter().find(|target| topic_name(target) == word).map(|target| vec![target]),
        };
        let named: Vec<_> = text.split([',', ' ']).filter(|word| !word.is_empty()).map(meant).collect::<Option<_>>()?;
        Some(Self(log::TOPICS.into_iter().filter(|target| named.concat().contains(target)).collect()))
    }

    fn value(&self) -> Value {
        let names: Vec<_> = self.0.iter().map(|target| topic_name(target)).collect();
        Value::Text(if names.is_empty() { "off".into() } else { names.join(",") })
    }
}

macro_rules! algorithms {
    ($($(#[$doc:meta])+ $variant:ident = $name:literal,)+) => {
        /// A way to carry out a collective. The file of each collective says what its algorithms cost.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Algorithm {
            $($(#[$doc])+ $variant,)+
        }

        impl Algorithm {
            const ALL: &[Self] = &[$(Self::$variant,)+];

            /// The name that users see and type.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}

algorithms! {
    /// Loads and stores in a node's collective segment.
    Segment = "segment",
    /// Within each node, and among the nodes' leaders.
    Hierarchical = "hierarchical",
    /// In each round, every rank signals the one at twice the distance.
    Dissemination = "dissemination",
    /// Along a binomial tree around the root.
    Binomial = "binomial",
    /// In a pipeline, with each half going down a binary tree whose inner ranks are leaves of the other.
    DoubleTree = "double-tree",
    /// Each rank passes blocks on to the next.
    Ring = "ring",
    /// In each round, every rank trades all that it has with a partner.
    RecursiveDoubling = "recursive-doubling",
    /// In each round, every rank trades half of what it has left with a partner.
    RecursiveHalving = "recursive-halving",
    /// A reduce-scatter by recursive halving, and then a gather or an allgather.
    Rabenseifner = "rabenseifner",
    /// Each block goes straight to its rank, with many under way at once.
    Direct = "direct",
    /// In each round, every rank passes all that it has to the one at twice the distance.
    Bruck = "bruck",
    /// Each block goes straight to its rank, one partner at a time.
    Pairwise = "pairwise",
    /// Short blocks of different lengths are padded to one, and then go as regular blocks do.
    Padded = "padded",
    /// An allreduce, of which each rank keeps its share.
    Allreduce = "allreduce",
}

/// `None` leaves the choice to the library.
impl Typed for Option<Algorithm> {
    const FORM: &str = "auto, or an algorithm";

    fn parse(text: &str) -> Option<Self> {
        if text == "auto" { Some(None) } else { Algorithm::ALL.iter().copied().find(|it| it.name() == text).map(Some) }
    }

    fn value(&self) -> Value {
        Value::Text(self.map_or("auto", Algorithm::name).into())
    }
}
