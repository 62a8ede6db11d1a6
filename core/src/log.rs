//! `FERRULE_LOG`: the library's decisions, as `tracing` events with one target for each topic.
//!
//! No event is on the path of a short message. Which messages take that path is told when their peer is connected.

use std::fmt;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::prelude::*;

/// Which transports are open, and which one reaches each peer.
pub(crate) const TRANSPORT: &str = "ferrule::transport";
/// How each message that is not short travels.
pub(crate) const PROTOCOL: &str = "ferrule::protocol";
/// The algorithm of each collective.
pub(crate) const ALGORITHM: &str = "ferrule::algorithm";
/// Each time that a slower way is taken, and why.
pub(crate) const FALLBACK: &str = "ferrule::fallback";

/// The targets of all topics.
pub(crate) const TOPICS: [&str; 4] = [TRANSPORT, PROTOCOL, ALGORITHM, FALLBACK];

/// Starts each line, in the place of a time.
struct Speaker(String);

impl FormatTime for Speaker {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        line.write_str(&self.0)
    }
}

/// Prints the events of these `targets` on stderr. A Rust program that has a subscriber of its own keeps it, and gets
/// the events there.
pub(crate) fn start(targets: &[&'static str], speaker: String) {
    let filter: Targets = targets.iter().map(|&target| (target, LevelFilter::TRACE)).collect();
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_level(false);
    let _ = tracing_subscriber::registry().with(lines.with_timer(Speaker(speaker))).with(filter).try_init();
}
