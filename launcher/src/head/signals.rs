//! What a signal to `mpiexec` means for the job.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, raise};

use super::verdict::{Verdict, signal_status};
use super::{Head, Stage};
use crate::wire::{Order, SIGNAL_GRACE};

/// One signal can come twice within this time, since `timeout` sends it to the process and then to its group.
const ECHO: Duration = Duration::from_millis(10);

/// How long the agents have to say whether a rank handles SIGUSR1. The report is wanted most when one is silent.
const INQUIRY: Duration = Duration::from_millis(400);

#[derive(Default)]
pub(super) struct Signals {
    /// When a signal first asked for the job's end.
    interrupted: Option<Instant>,
    /// Until when ranks that handle SIGTERM may go on.
    pub(super) reprieve_ends: Option<Instant>,
    /// Counts the offers of SIGUSR1.
    round: u32,
    /// How many agents have yet to answer the last, and until when, unless a rank has taken it.
    inquiry: Option<(usize, Instant)>,
}

impl Signals {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.inquiry.map(|(_, until)| until)
    }
}

impl Head {
    pub(super) fn hear_signals(&mut self) {
        while let Ok(Some(received)) = self.terminal.signals.read_signal() {
            match Signal::try_from(received.ssi_signo as i32).expect("only named signals are asked for") {
                Signal::SIGTSTP => {
                    self.nodes.order_all(&Order::Signal(libc::SIGSTOP));
                    raise(Signal::SIGSTOP).expect("a process may stop itself");
                }
                Signal::SIGUSR1 => {
                    let until = self.signals.deadline().unwrap_or(Instant::now() + INQUIRY);
                    (self.signals.round, self.signals.inquiry) =
                        (self.signals.round + 1, Some((self.nodes.count(), until)));
                    self.nodes.order_all(&Order::OfferUsr1(self.signals.round));
                }
                signal @ (Signal::SIGCONT | Signal::SIGUSR2) => self.nodes.order_all(&Order::Signal(signal as i32)),
                Signal::SIGINT if self.options.is_debugged && matches!(self.stage, Stage::Running) => {
                    self.nodes.order_all(&Order::Interrupt);
                }
                signal => self.interrupt(signal),
            }
        }
    }

    fn interrupt(&mut self, signal: Signal) {
        let (now, status) = (Instant::now(), signal_status(signal as i32));
        self.verdict.get_or_insert(Verdict::outside(status, format!("ended the job on {signal}")));
        self.deadline = Some(now);
        let is_second = now - *self.signals.interrupted.get_or_insert(now) > ECHO;
        if is_second || signal == Signal::SIGINT && matches!(self.stage, Stage::Ending(_)) {
            self.signals.reprieve_ends = None;
            self.recording.hurry();
            self.end(Duration::ZERO, Signal::SIGKILL, Duration::ZERO);
        } else if signal == Signal::SIGTERM {
            self.end_by(&Order::Terminate);
        } else {
            self.end(Duration::ZERO, signal, SIGNAL_GRACE);
        }
    }

    /// Takes an agent's answer to an offer of SIGUSR1.
    pub(super) fn hear_answer(&mut self, round: u32, is_handled: bool) {
        if let Some((awaited, _)) = self.signals.inquiry.as_mut().filter(|_| round == self.signals.round) {
            *awaited = awaited.saturating_sub(1);
            self.signals.inquiry.take_if(|_| is_handled);
        }
    }

    /// Prints who waits for whom and where the ranks are, once it is clear that no rank has taken SIGUSR1.
    pub(super) fn settle_inquiry(&mut self, now: Instant) {
        if self.signals.inquiry.take_if(|(awaited, until)| *awaited == 0 || *until <= now).is_some() {
            self.terminal.say(&format!("the ranks now:{}", self.graph()));
            self.ask_for_stacks();
        }
    }

    /// Notes that an agent gives its ranks this much more `time`.
    pub(super) fn hear_reprieve(&mut self, time: Duration) {
        if self.signals.reprieve_ends.replace(Instant::now() + time).is_none() {
            let seconds = time.as_secs_f64();
            self.terminal.say(&format!(
                "ranks that handle SIGTERM have {seconds} s more to end (see --grace). Another signal ends them now."
            ));
        }
    }
}
