//! The profile as one page that needs no other file. All text is escaped by `maud`, and only numbers reach the script.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde::Serialize;

use super::profile::{Extreme, Profile, Rank};
use super::tallies::Deed;
use crate::wire::RankId;

const MAX_SITES: usize = 25;
const MAX_WAITS: usize = 8;

/// With three digits, in the unit that fits.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = if unit == 0 || value >= 99.95 { 0 } else { 1 + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

pub(super) fn duration(seconds: f64) -> String {
    if seconds > 0.0 { scaled(seconds * 1e9, 1000.0, &["ns", "µs", "ms", "s"]) } else { "0 s".into() }
}

pub(super) fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]).replace(".00 ", " ").replace(".0 ", " ")
}

fn percent(part: f64, whole: f64) -> f64 {
    (100.0 * part / whole.max(f64::MIN_POSITIVE)).clamp(0.0, 100.0)
}

fn bar(part: f64, whole: f64) -> Markup {
    html! { span.bar { span style={ "width:" (format!("{:.1}", percent(part, whole))) "%" } {} } }
}

pub(super) fn render(profile: &Profile) -> String {
    let (all, in_mpi) =
        profile.ranks.iter().fold((0.0, 0.0), |(all, in_mpi), it| (all + it.seconds, in_mpi + it.in_mpi));
    let hosts = std::collections::BTreeSet::from_iter(profile.ranks.iter().filter_map(|rank| rank.host.as_ref())).len();
    let silent = profile.ranks.iter().filter(|rank| rank.host.is_none()).count();
    let plural = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
                title { "Profile of " (profile.command) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    h1 { "Profile of " code { (profile.command) } }
                    p {
                        (plural(profile.ranks.len(), "rank")) " on " (plural(hosts, "host")) " ran for " (duration(profile.seconds))
                        " after MPI_Init, and spent " strong { (format!("{:.0}%", percent(in_mpi, all))) } " of that in MPI."
                    }
                    @if let Some(ending) = &profile.ending { p.notice { "The job did not finish: " (ending) "." } }
                    @if silent > 0 { p.notice { "There is no record of " (plural(silent, "rank")) "." } }
                }
                (causes(profile, all))
                (ranks(profile))
                (sites(profile, all))
                (maps(profile))
                div.pair { (waits(profile)) (sizes(profile)) }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    page.into_string()
}

impl Profile {
    fn name(&self, number: usize) -> String {
        let Rank { job, rank, .. } = self.ranks[number];
        RankId { job, rank }.to_string()
    }
}

fn causes(profile: &Profile, all: f64) -> Markup {
    html! {
        section #causes {
            h2 { "The likeliest causes of lost time" }
            ol {
                @for cause in &profile.causes {
                    li.minor[percent(cause.seconds, all) < 1.0] {
                        h3 { (cause.title) }
                        p.cost { (format!("{:.1}%", percent(cause.seconds, all))) " of all ranks’ time, " (duration(cause.seconds)) " in all" }
                        p { (cause.text) }
                    }
                }
            }
        }
    }
}

/// A column for each rank, or for each cell of the maps. That of a cell is for its rank that is outside MPI the longest.
fn ranks(profile: &Profile) -> Markup {
    let (outside, each) = (|rank: &Rank| (rank.seconds - rank.in_mpi).max(0.0), profile.ranks_per_cell);
    let numbers = Vec::from_iter(0..profile.ranks.len());
    let columns = numbers.chunks(each).filter_map(|cell| {
        cell.iter().max_by(|&&a, &&b| outside(&profile.ranks[a]).total_cmp(&outside(&profile.ranks[b])))
    });
    let (height, is_few) = (|seconds| format!("height:{:.1}%", percent(seconds, profile.seconds)), numbers.len() <= 32);
    html! {
        section #ranks {
            h2 { "Each rank’s time" span.key { i.outside {} "outside MPI" i.inside {} "in MPI" } }
            div.columns.few[is_few] {
                @for &number in columns {
                    @let rank = &profile.ranks[number];
                    div title={ (profile.name(number)) " on " (rank.host.as_deref().unwrap_or("an unknown host")) ": " (duration(outside(rank))) " outside MPI, " (duration(rank.in_mpi)) " in it" } {
                        span.inside style=(height(rank.in_mpi.min(rank.seconds))) {}
                        span.outside style=(height(outside(rank))) {}
                        @if is_few || number / each % 32 == 0 { b { (if is_few { number } else { number / each * each }) } }
                    }
                }
            }
        }
    }
}

fn sites(profile: &Profile, all: f64) -> Markup {
    let extreme = |it: &Extreme| html! { (duration(it.seconds)) " " small { (profile.name(it.rank)) } };
    html! {
        section #sites {
            h2 { "Where the time went" }
            div.scroll { table {
                tr { th { "Call" } th { "Made at" } th.n { "Calls" } th.n { "Data" } th.n { "Time" } th colspan="2" { "Of all ranks’ time" } th.n { "Least" } th.n { "Most" } }
                @for site in profile.sites.iter().take(MAX_SITES) {
                    tr {
                        td {
                            code { (site.label.call) }
                            @if let Some(name) = &site.communicator { " " small { "on " (name) } }
                            @if site.unfinished > 0 { " " small { "(" (site.unfinished) " did not return)" } }
                        }
                        td { (site.label.at.as_deref().unwrap_or_default()) " " small { (site.label.function.as_deref().unwrap_or_default()) } }
                        td.n { (site.count) }
                        td.n { @if site.bytes > 0 { (bytes(site.bytes)) } }
                        td.n { (duration(site.seconds)) }
                        td { (bar(site.seconds, profile.sites[0].seconds)) }
                        td.n { (format!("{:.1}%", percent(site.seconds, all))) }
                        td.n { (extreme(&site.least)) }
                        td.n { (extreme(&site.most)) }
                    }
                }
            } }
            @if profile.sites.len() > MAX_SITES { p { small { (profile.sites.len() - MAX_SITES) " more sites took less time. The JSON profile has them all." } } }
        }
    }
}

fn maps(profile: &Profile) -> Markup {
    fn map(profile: &Profile, id: &str, heading: &str, [rows, columns]: [&str; 2], cells: &impl Serialize) -> Markup {
        let cells = serde_json::to_string(cells).expect("they are numbers");
        html! {
            section id=(id) {
                h2 { (heading) }
                figure.map data-ranks=(profile.ranks.len()) data-each=(profile.ranks_per_cell) data-cells=(cells) {
                    span.rows { (rows) } canvas role="img" aria-label=(heading) {} span.across { (columns) } figcaption {}
                }
            }
        }
    }
    html! {
        div.pair {
            (map(profile, "waiting", "Who waited for whom", ["the rank that waited", "the rank that it waited for"], &profile.waiting))
            (map(profile, "traffic", "Traffic", ["sender", "receiver"], &profile.traffic))
        }
    }
}

fn waits(profile: &Profile) -> Markup {
    html! {
        section #waits {
            h2 { "The longest waits" }
            table {
                tr { th { "Who" } th { "For" } th { "Where" } th.n { "Time" } }
                @for wait in profile.waits.iter().take(MAX_WAITS) {
                    tr {
                        td.whole { (profile.name(wait.rank)) }
                        td.whole { (profile.name(wait.peer)) " to " (match wait.deed { Deed::Send => "send", Deed::Receive => "receive", Deed::Arrive => "arrive" }) }
                        td { (wait.site) }
                        td.n { (duration(wait.seconds)) }
                    }
                }
            }
        }
    }
}

fn sizes(profile: &Profile) -> Markup {
    let [messages, data] =
        profile.sizes.iter().fold([0; 2], |[messages, bytes], it| [it.messages.max(messages), it.bytes.max(bytes)]);
    html! {
        section #sizes {
            h2 { "Message sizes" }
            table {
                tr { th { "Length" } th colspan="2" { "Messages" } th colspan="2" { "Data" } }
                @for size in &profile.sizes {
                    tr {
                        td.whole { (bytes(size.from)) @if size.below > 2 { " to under " (bytes(size.below)) } }
                        td { (bar(size.messages as f64, messages as f64)) } td.n { (size.messages) }
                        td { (bar(size.bytes as f64, data as f64)) } td.n { (bytes(size.bytes)) }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_have_three_digits_and_a_unit() {
        assert_eq!(
            [0.0, 42e-9, 999.6e-6, 0.01234, 4321.0].map(duration),
            ["0 s", "42 ns", "1.00 ms", "12.3 ms", "4321 s"]
        );
        assert_eq!([0, 512, 1024, 1536, 64 << 20].map(bytes), ["0 B", "512 B", "1 KiB", "1.50 KiB", "64 MiB"]);
    }
}
