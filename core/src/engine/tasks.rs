//! Where tasks wait between their polls. The runtime takes one out to poll it, since that needs the engine unlocked.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;

use super::Engine;
use super::background::Signals;
use super::requests::Request;
use crate::status::Completion;

/// An operation of many steps.
pub(crate) struct Steps {
    pub(crate) future: Pin<Box<dyn Future<Output = Completion> + Send>>,
    pub(crate) attendance: Attendance,
}

/// Who advances some steps while the program computes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Attendance {
    /// Nobody, since they may call the program's code.
    None,
    /// The progress thread, once it notices.
    Eventual,
    /// The progress thread, which is woken for them if the program tends to stay away.
    Prompt,
}

/// Steps that complete a counted request when they end.
pub(crate) struct Task {
    pub(crate) steps: Steps,
    pub(crate) request: Request,
}

/// The tasks that may be able to go on. Each of the others is in the slot of the request that it awaits.
pub(super) struct Ready {
    /// Those that only the program's threads may poll, and the others.
    own: VecDeque<Task>,
    attended: VecDeque<Task>,
    signals: Arc<Signals>,
}

impl Ready {
    pub(super) fn new(signals: Arc<Signals>) -> Self {
        Self { own: VecDeque::new(), attended: VecDeque::new(), signals }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, task: Task) {
        let queue = if task.steps.attendance == Attendance::None { &mut self.own } else { &mut self.attended };
        queue.push_back(task);
        self.signals.set_has_ready_tasks(true);
    }

    fn queue(&mut self, is_attended: bool) -> &mut VecDeque<Task> {
        if is_attended { &mut self.attended } else { &mut self.own }
    }
}

impl Engine {
    /// How many tasks are ready, of those that the progress thread may poll or of the others.
    #[inline]
    pub(crate) fn ready_tasks(&mut self, are_attended: bool) -> usize {
        self.protocol.ready.queue(are_attended).len()
    }

    /// Takes the first of those.
    #[inline]
    pub(crate) fn take_task(&mut self, is_attended: bool) -> Option<Task> {
        let task = self.protocol.ready.queue(is_attended).pop_front();
        self.signal_ready_tasks();
        task
    }

    /// Has the signals say whether any task is ready.
    #[inline]
    pub(crate) fn signal_ready_tasks(&self) {
        let Ready { own, attended, signals } = &self.protocol.ready;
        signals.set_has_ready_tasks(!own.is_empty() || !attended.is_empty());
    }

    /// Takes the task that is to complete a `request`, if it is ready and no other is.
    #[inline]
    pub(crate) fn take_sole_task(&mut self, request: Request) -> Option<Task> {
        let Ready { own, attended, .. } = &self.protocol.ready;
        let is_sole = own.len() + attended.len() == 1 && own.front().or(attended.front())?.request == request;
        if is_sole { self.take_task(own.is_empty()) } else { None }
    }

    /// Keeps a task until the request that it has `awaited` is complete. Without one, it is polled in every pass.
    #[inline(always)]
    pub(crate) fn put_task(&mut self, task: Task, awaited: Option<Request>) {
        match awaited.map(|request| &mut self.protocol.requests[request]) {
            Some(slot) if slot.operation.is_under_way() => slot.task = Some(task),
            _ => self.protocol.ready.push(task),
        }
    }
}
