//! What the waits add up to: a peer that has finished, collectives that do not match, or a cycle.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ferrule_bootstrap::report::{Call, Communicator, Hope, Kind};

use super::WaitForGraph;
use crate::head::words::ranks;
use crate::wire::RankId;

const FINALIZE: &str = "MPI_Finalize";
const MAX_MISMATCHES: usize = 3;

/// A longer cycle is shown by its ends.
const MAX_CYCLE: usize = 8;

/// The ranks in the collectives on one communicator, by call.
struct Collectives<'a> {
    comm: &'a Communicator,
    calls: BTreeMap<&'a str, BTreeSet<RankId>>,
}

impl WaitForGraph<'_> {
    /// A rank whose data has yet to arrive is not blamed, nor any rank if some message of unknown origin
    /// `is_in_flight`.
    pub(super) fn causes(&self, is_in_flight: bool) -> Vec<String> {
        let is_held_up =
            |id: &RankId| is_in_flight || self.reports.get(id).is_some_and(|it| it.hope == Some(Hope::Transfer));
        let is_finalizing = |call: &Call| call.name() == FINALIZE;
        let finalizing: BTreeSet<_> = self.calls().filter(|(_, call)| is_finalizing(call)).map(|(id, _)| id).collect();
        let mut by_comm = BTreeMap::new();
        let mut waits: BTreeMap<RankId, Vec<(RankId, Kind)>> = BTreeMap::new();
        for (id, call) in self.calls().filter(|(_, call)| !is_finalizing(call)) {
            for need in &call.needs {
                waits.entry(id).or_default().extend(need.peer.and_then(|peer| Some((self.rank(peer)?, need.kind))));
                if need.kind == Kind::Collective {
                    let collectives =
                        by_comm.entry(need.comm.id).or_insert(Collectives { comm: &need.comm, calls: BTreeMap::new() });
                    collectives.calls.entry(call.name()).or_default().insert(id);
                }
            }
        }

        let mut mismatches = Vec::new();
        for Collectives { comm, calls } in by_comm.values() {
            let present: BTreeSet<_> = calls.values().flatten().copied().collect();
            let absent: Vec<_> = self.members(comm).filter(|id| !present.contains(id)).collect();
            for &id in &present {
                waits
                    .entry(id)
                    .or_default()
                    .extend(absent.iter().take(MAX_CYCLE).map(|&peer| (peer, Kind::Collective)));
            }
            let (names, comm) = (calls.keys().copied().collect::<Vec<_>>().join(" and "), self.communicator(comm));
            mismatches.push(match (calls.len(), absent.is_empty()) {
                (1, false) => format!("{names} on {comm} lacks {}.", ranks(absent)),
                (1, true) if present.iter().any(is_held_up) => continue,
                (1, true) => {
                    format!("All of {comm} is in {names}, so the roots, the counts or an earlier call may differ.")
                }
                _ => format!(
                    "Mismatched collectives on {comm}: {names}. Every member must make the same calls in order."
                ),
            });
        }
        mismatches.truncate(MAX_MISMATCHES);
        waits.values_mut().for_each(|peers| peers.retain(|(peer, _)| !is_held_up(peer)));
        let transit = "Some data is still on its way. If it does not arrive, check the network between the hosts.";
        mismatches.extend(self.reports.keys().any(is_held_up).then(|| transit.to_owned()));

        let missed: Vec<_> =
            waits.values().flatten().map(|&(peer, _)| peer).filter(|it| finalizing.contains(it)).collect();
        let finished =
            (!missed.is_empty()).then(|| format!("Already in {FINALIZE}, and still waited for: {}.", ranks(missed)));
        mismatches.into_iter().chain(finished).chain(cycle(&waits).into_iter().flat_map(|it| describe(&it))).collect()
    }
}

/// Ranks that each wait for the next, with how.
fn cycle(waits: &BTreeMap<RankId, Vec<(RankId, Kind)>>) -> Option<Vec<(RankId, Kind)>> {
    // For each rank visited, its place on the path while it is on it.
    let mut places: HashMap<RankId, Option<usize>> = HashMap::new();
    for &start in waits.keys() {
        // Each rank with how many of its waits have been followed.
        let mut path = vec![(start, 0)];
        places.entry(start).or_insert(Some(0));
        while let Some((id, followed)) = path.last_mut() {
            let Some(&(peer, _)) = waits.get(id).and_then(|peers| peers.get(*followed)) else {
                places.insert(*id, None);
                path.pop();
                continue;
            };
            *followed += 1;
            match places.get(&peer) {
                Some(&Some(place)) => {
                    return Some(path[place..].iter().map(|(id, n)| (*id, waits[id][n - 1].1)).collect());
                }
                Some(None) => {}
                None => {
                    places.insert(peer, Some(path.len()));
                    path.push((peer, 0));
                }
            }
        }
    }
    None
}

fn describe(cycle: &[(RankId, Kind)]) -> Vec<String> {
    let mut steps: Vec<_> = cycle.iter().chain(cycle.first()).map(|(id, _)| id.to_string()).collect();
    let mut length = String::new();
    if cycle.len() > MAX_CYCLE {
        steps.splice(3..steps.len() - 3, ["...".to_owned()]);
        length = format!(" ({} ranks)", cycle.len());
    }
    let advice = "Each sends before it receives, and a send may wait for its receive. Use MPI_Sendrecv or MPI_Isend.";
    let advice = cycle.iter().all(|&(_, kind)| matches!(kind, Kind::Send | Kind::Receipt)).then(|| advice.to_owned());
    [format!("Cycle: {}{length}", steps.join(" -> "))].into_iter().chain(advice).collect()
}
