//! What the agent finds out by looking into its ranks' processes.

use std::collections::BTreeMap;
use std::fs;

use super::service::Task;
use super::{Agent, stacks};
use crate::wire::Event;

impl Agent {
    pub(super) fn do_tasks(&mut self) {
        for (rank, task) in std::mem::take(&mut self.service.tasks) {
            let process = self.ranks.get(&rank).and_then(|rank| rank.program());
            match (task, process) {
                (Task::OpenJournal(descriptors), Some(process)) => {
                    let opened = self.journals.open(rank, process, descriptors);
                    self.service.answer(
                        rank,
                        opened.map(|()| None).map_err(|error| format!("mpiexec cannot open its files: {error}")),
                    );
                }
                (Task::OpenJournal(_), None) => self.service.answer(rank, Err("mpiexec has not started it".into())),
                (Task::ReadCrash(crash), process) => {
                    let stack = process.and_then(|process| stacks::read_crash(process, &crash, &mut self.objects));
                    let (signal, address) = (crash.signal, crash.address);
                    self.service.events.extend(stack.map(|stack| Event::Crashed { rank, signal, address, stack }));
                }
            }
        }
    }

    pub(super) fn sample(&mut self, round: u32) {
        let ranks: Vec<_> = self.ranks.iter().filter_map(|(&id, rank)| Some((id, rank.program()?))).collect();
        self.service.events.push(Event::Sampled { round, stacks: stacks::sample(&ranks, &mut self.objects) });
    }

    /// Tells the head the first job's processes, just before it hears that they have all come to their first barrier.
    pub(super) fn list_processes(&mut self) {
        let is_arrival = |event: &Event| matches!(event, Event::Arrived { job: 0, .. });
        let Some(arrival) = self.service.events.iter().position(is_arrival).filter(|_| !self.has_listed) else {
            return;
        };
        let mut processes = BTreeMap::<_, Vec<_>>::new();
        for (id, process) in
            self.ranks.iter().filter(|(id, _)| id.job == 0).filter_map(|(id, rank)| Some((id, rank.program()?)))
        {
            let executable = fs::read_link(format!("/proc/{process}/exe")).unwrap_or_default();
            processes.entry(executable.into()).or_default().push((id.rank, process.as_raw()));
        }
        self.service.events.insert(arrival, Event::Processes(processes));
        self.has_listed = true;
    }
}
