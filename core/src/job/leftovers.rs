//! `--check` at finalize: what the program has left unfinished.

use crate::{Comm, Result};

/// Messages that are named one by one.
const SHOWN: usize = 5;

impl Comm {
    /// Prints this rank's leftovers. All ranks of the world call it.
    pub(crate) fn report_leftovers(&self) -> Result<()> {
        self.together(async |team| team.hear_from_all().await)?;
        let runtime = self.runtime();
        let (requests, mut messages) = {
            let engine = runtime.lock();
            (engine.requests_left(), engine.unmatched(usize::MAX))
        };
        if requests > 0 {
            runtime.say(format_args!("check: requests neither completed nor freed at finalize: {requests}"));
        }
        messages.retain(|(_, envelope)| envelope.context.is_point_to_point());
        if !messages.is_empty() {
            let some = messages
                .iter()
                .take(SHOWN)
                .map(|(_, it)| format!("from rank {} with tag {}", it.raw_source(), it.raw_tag()));
            let some = some.collect::<Vec<_>>().join("; ");
            runtime.say(format_args!("check: messages never received: {}, such as {some}", messages.len()));
        }
        Ok(())
    }
}
