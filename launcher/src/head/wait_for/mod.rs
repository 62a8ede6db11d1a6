//! The wait-for graph: who waits in which call for whom. Like ranks are folded together, so that it fits on a screen.

mod causes;

use std::collections::{BTreeMap, HashMap};

use ferrule_bootstrap::report::{Call, Communicator, Hope, Member, Need, Report};
use ferrule_observe::source::Places;

use super::watch::is_balanced;
use super::words::{ranks, spans};
use crate::wire::RankId;

const MAX_GROUPS: usize = 10;

/// Up to this many ranks, only those that wait for the very same are folded.
const SPELLED_OUT: usize = 4;

pub(super) struct WaitForGraph<'a> {
    reports: &'a BTreeMap<RankId, Report>,
    /// The launcher's number for each job's id.
    jobs: HashMap<u64, u32>,
}

/// Blocked calls that read alike.
type Group<'a> = Vec<(RankId, &'a Call)>;

impl<'a> WaitForGraph<'a> {
    pub(super) fn new(reports: &'a BTreeMap<RankId, Report>) -> Self {
        Self { reports, jobs: reports.iter().map(|(id, report)| (report.job, id.job)).collect() }
    }

    /// The lines that describe the `live` ranks, each after a newline.
    pub(super) fn draw(&self, live: impl Iterator<Item = RankId>) -> String {
        let groups = self.groups();
        let places = Places::of(groups.iter().take(MAX_GROUPS).flat_map(|group| &group[0].1.site.frame));
        let mut lines: Vec<_> =
            groups.iter().take(MAX_GROUPS).flat_map(|group| self.describe(group, &places)).collect();
        let rest = groups.iter().skip(MAX_GROUPS).flatten().map(|&(id, _)| id);
        lines.extend((groups.len() > MAX_GROUPS).then(|| format!("{}: in yet other calls", ranks(rest))));
        let running: Vec<_> = live.filter(|id| !self.reports.contains_key(id)).collect();
        let causes = self.causes(running.is_empty() && !is_balanced(self.reports.values()));
        lines.extend(
            (!running.is_empty()).then(|| format!("{}: not waiting in MPI (computing or stopped)", ranks(running))),
        );
        lines.extend(causes);
        lines.iter().map(|line| format!("\n  {line}")).collect()
    }

    /// The smallest groups come first, as the odd ones out are the likely cause.
    fn groups(&self) -> Vec<Group<'a>> {
        let exact = self.reports.len() <= SPELLED_OUT;
        let mut groups: BTreeMap<_, Group> = BTreeMap::new();
        for (id, call) in self.calls() {
            let shape = |need: &'a Need| {
                let miss = need.near_miss.as_ref().map(|miss| format!("{:?}", std::mem::discriminant(miss)));
                let details = exact.then_some((need.peer, need.tag, need.comm.id));
                (need.kind, need.peer.is_some(), need.tag.is_some(), &need.comm.name, miss, details)
            };
            let shapes: Vec<_> = call.needs.iter().map(shape).collect();
            groups.entry((&call.site, call.is_polling, self.reports[&id].hope, shapes)).or_default().push((id, call));
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| (if exact { 0 } else { group.len() }, group[0].0));
        groups
    }

    fn calls(&self) -> impl Iterator<Item = (RankId, &'a Call)> + Clone + use<'a> {
        self.reports.iter().flat_map(|(&id, report)| report.calls.iter().map(move |call| (id, call)))
    }

    fn describe(&self, group: &Group, places: &Places) -> Vec<String> {
        let (first, call) = group[0];
        let mut heading =
            format!("{}: {}", ranks(group.iter().map(|&(id, _)| id)), places.describe(&call.site, call.name()));
        heading += if call.is_polling { ", again and again" } else { "" };
        heading += match self.reports[&first].hope {
            Some(Hope::Thread) => ", while another thread runs",
            Some(Hope::Transfer) => ", with a transfer under way",
            _ => "",
        };
        let mut lines = vec![heading];
        for index in 0..call.needs.len() {
            let needs: Vec<_> = group.iter().map(|&(id, call)| (id, &call.needs[index])).collect();
            lines.push(format!("    {}", self.need(&needs)));
            lines.extend(self.near_miss(needs[0]).map(|miss| format!("    {miss}")));
        }
        lines
    }

    /// One need that several ranks have.
    fn need(&self, needs: &[(RankId, &Need)]) -> String {
        let first = needs[0].1;
        let tags = spans(needs.iter().filter_map(|(_, need)| need.tag));
        let tag = match first.tag {
            None => "any tag".to_owned(),
            Some(_) if needs.iter().all(|(_, need)| need.tag == first.tag) => format!("tag {tags}"),
            Some(_) => format!("tags {tags}"),
        };
        let comm = match needs.iter().all(|(_, need)| need.comm.id == first.comm.id) {
            true => self.communicator(&first.comm),
            false => format!("several communicators, such as {}", self.communicator(&first.comm)),
        };
        first.kind.describe(&self.peers(needs), &tag, &comm)
    }

    fn peers(&self, needs: &[(RankId, &Need)]) -> String {
        let pairs = needs.iter().map(|&(id, need)| Some((id, self.rank(need.peer?)?)));
        let Some(pairs) = pairs.collect::<Option<Vec<_>>>() else {
            return needs[0].1.peer.map_or("any rank".into(), |peer| self.member(peer));
        };
        let step =
            |(id, peer): &(RankId, RankId)| (id.job == peer.job).then(|| i64::from(peer.rank) - i64::from(id.rank));
        // In a ring, one rank's neighbour is at the other end.
        let usual = step(&pairs[pairs.len() / 2]);
        let unusual: Vec<_> = pairs.iter().filter(|pair| step(pair) != usual).collect();
        match (usual, &unusual[..]) {
            (Some(step), []) if pairs.len() > 2 => format!("own rank{step:+}"),
            (Some(step), [(id, peer)]) if pairs.len() > 3 => format!("own rank{step:+} ({id}: {peer})"),
            _ => ranks(pairs.iter().map(|&(_, peer)| peer)),
        }
    }

    fn near_miss(&self, (id, need): (RankId, &Need)) -> Option<String> {
        let difference =
            need.near_miss.as_ref()?.describe(|member| self.member(member), |comm| self.communicator(comm));
        Some(format!("a message that nearly fits has reached {id}, but {difference}"))
    }

    fn communicator(&self, comm: &Communicator) -> String {
        comm.name.clone().unwrap_or_else(|| format!("a communicator of {}", ranks(self.members(comm))))
    }

    /// Those members of a communicator whose jobs are known.
    fn members(&self, comm: &Communicator) -> impl Iterator<Item = RankId> {
        let runs = comm.members.iter().filter_map(|&(first, count)| Some((self.rank(first)?, count)));
        runs.flat_map(|(first, count)| {
            (first.rank..first.rank.saturating_add(count)).map(move |rank| RankId { rank, ..first })
        })
    }

    fn rank(&self, (job, rank): Member) -> Option<RankId> {
        self.jobs.get(&job).map(|&job| RankId { job, rank })
    }

    fn member(&self, member: Member) -> String {
        self.rank(member).map_or_else(|| format!("rank {} of another job", member.1), |id| id.to_string())
    }
}

#[cfg(test)]
mod tests {
    use ferrule_bootstrap::report::Kind;
    use ferrule_observe::source::Site;

    use super::*;

    fn ring(size: u32) -> String {
        ring_with(size, &Report::default())
    }

    fn ring_with(size: u32, rest: &Report) -> String {
        let comm =
            Communicator { name: Some("MPI_COMM_WORLD".into()), members: vec![((7, 0), size)], ..Default::default() };
        let report = |rank| {
            let peer = Some((7, (rank + 1) % size));
            let need = Need { kind: Kind::Receive, peer, tag: Some(rank), comm: comm.clone(), near_miss: None };
            let call = Call {
                site: Site { call: Some("MPI_Recv".into()), frame: None },
                needs: vec![need],
                ..Call::default()
            };
            (RankId { job: 0, rank }, Report { job: 7, calls: vec![call], ..rest.clone() })
        };
        let reports: BTreeMap<_, _> = (0..size).map(report).collect();
        WaitForGraph::new(&reports).draw(reports.keys().copied())
    }

    #[test]
    fn a_small_job_is_spelled_out() {
        assert!(
            ring(2).contains("rank 1: in MPI_Recv\n      for a message from rank 0 with tag 1 on MPI_COMM_WORLD\n")
        );
    }

    #[test]
    fn a_message_on_its_way_makes_no_cycle() {
        let quiet = Report::default;
        for rest in [Report { messages: 1, ..quiet() }, Report { hope: Some(Hope::Transfer), ..quiet() }] {
            let graph = ring_with(2, &rest);
            assert!(graph.contains("still on its way") && !graph.contains("Cycle"), "{graph}");
        }
    }

    #[test]
    fn a_large_job_is_folded() {
        let expected = "
  ranks 0-9999: in MPI_Recv
      for a message from own rank+1 (rank 9999: rank 0) with tags 0-9999 on MPI_COMM_WORLD
  Cycle: rank 0 -> rank 1 -> rank 2 -> ... -> rank 9998 -> rank 9999 -> rank 0 (10000 ranks)";
        assert_eq!(ring(10_000), expected);
    }
}
