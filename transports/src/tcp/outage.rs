//! Telling a link that is out for a while from a host that is lost.
//!
//! One rule holds in every phase: a peer is lost only when a packet goes unanswered that was sent more than the link
//! timeout after the first unanswered one. Waiting for just that long would not do, since the kernel doubles its pause
//! after each try, and so may not even have tried since the link came back.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use socket2::TcpKeepalive;

/// The least time between two attempts at an address that keeps failing.
const PAUSE: Duration = Duration::from_secs(1);

/// Probes for an idle connection, of which the first and the last are more than `link_timeout` apart.
pub(super) fn keepalive(link_timeout: Duration) -> TcpKeepalive {
    let seconds = link_timeout.as_secs();
    let interval = (seconds / 6).max(1);
    let probes = seconds.div_ceil(interval) as u32 + 2;
    let interval = Duration::from_secs(interval);
    TcpKeepalive::new().with_time(3 * interval).with_interval(interval).with_retries(probes)
}

/// The watch on a connection that has something to send, which keep-alive probes leave alone. The kernel's own time
/// limit would also end one whose reader merely computes for long.
#[derive(Clone, Copy, Default)]
pub(super) enum Silence {
    #[default]
    None,
    /// The first try was seen to be unanswered at this time.
    Since(Instant),
    /// The link timeout had passed since that time after so many tries.
    Overdue(Instant, u8),
    /// One more has been sent, and has until the next look.
    LastTry(Instant),
}

impl Silence {
    /// Takes the kernel's count of `unanswered` tries and the time of the last answer. True if the peer is lost.
    pub(super) fn look(&mut self, unanswered: u8, answered: Instant, now: Instant, link_timeout: Duration) -> bool {
        *self = match *self {
            _ if unanswered == 0 => Self::None,
            Self::None => Self::Since(now),
            Self::Since(since) | Self::Overdue(since, _) | Self::LastTry(since) if answered > since => Self::Since(now),
            Self::Since(since) if now > since + link_timeout => Self::Overdue(since, unanswered),
            Self::Overdue(since, tries) if unanswered > tries => Self::LastTry(since),
            Self::LastTry(_) => return true,
            same => same,
        };
        false
    }
}

/// The attempts to connect to one of a peer's addresses.
///
/// A host whose listener has a full backlog drops calls in silence, just as a dead link does. So a rank also holds a
/// port on which it does not listen, its *closed port*. A caller that gets no answer dials that next. If it is refused,
/// the host is there and the rank only computes, which it may do for any length of time.
#[derive(Clone, Copy)]
pub(super) struct Dialling {
    pub(super) address: SocketAddr,
    closed_port: u16,
    /// This attempt is at the closed port.
    is_check: bool,
    /// When this attempt may start, or has.
    pub(super) start: Instant,
    failing_since: Option<Instant>,
}

impl Dialling {
    pub(super) fn new(address: SocketAddr, closed_port: u16, now: Instant) -> Self {
        Self { address, closed_port, is_check: false, start: now, failing_since: None }
    }

    /// Where this attempt goes.
    pub(super) fn target(&self) -> SocketAddr {
        SocketAddr::new(self.address.ip(), if self.is_check { self.closed_port } else { self.address.port() })
    }

    /// The attempt after this one has failed, if another is worth making.
    pub(super) fn next(self, error: &io::Error, now: Instant, link_timeout: Duration) -> Option<Self> {
        let fresh = Self::new(self.address, self.closed_port, now);
        let again = Self { failing_since: self.failing_since.or(Some(now)), ..fresh };
        match error.kind() {
            ErrorKind::ConnectionRefused if self.is_check => Some(fresh),
            // Nothing listens there, or a stranger does.
            ErrorKind::ConnectionRefused | ErrorKind::UnexpectedEof | ErrorKind::InvalidData => None,
            ErrorKind::TimedOut if self.address.ip().is_loopback() => Some(fresh),
            ErrorKind::TimedOut if !self.is_check => Some(Self { is_check: true, ..again }),
            _ if self.failing_since.is_some_and(|since| self.start > since + link_timeout) => None,
            _ => Some(Self { start: now.max(self.start + PAUSE), ..again }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    /// When a sender whose link is out for `outage` seconds gives up, if it does. It tries as Linux does.
    fn sender_gives_up(outage: f64) -> Option<f64> {
        let (start, mut silence) = (Instant::now(), Silence::default());
        let tries = (1..).map(|count| 0.2 * f64::from((1 << count) - 1));
        (1..200).map(|look| 2.5 * f64::from(look)).find(|&time| {
            let made: Vec<_> = tries.clone().take_while(|&at| at < time).collect();
            let unanswered = if made.iter().any(|&at| at > outage) { 0 } else { made.len() as u8 };
            silence.look(unanswered, start - TIMEOUT / 2, start + Duration::from_secs_f64(time), TIMEOUT)
        })
    }

    #[test]
    fn a_sender_outlasts_any_outage_within_the_timeout_and_not_one_of_twice_that() {
        assert!((0..=60).all(|halves| sender_gives_up(f64::from(halves) / 2.0).is_none()));
        assert!(sender_gives_up(1000.0).is_some_and(|time| time < 60.0));
    }

    /// When a caller gives up, if it does within an hour. `outcome` tells how an attempt at a port fails.
    fn caller_gives_up(outcome: impl Fn(u16) -> (ErrorKind, u64)) -> Option<u64> {
        let start = Instant::now();
        let mut dialling = Dialling::new(([192, 0, 2, 1], 1).into(), 2, start);
        while dialling.start < start + Duration::from_secs(3600) {
            let (kind, seconds) = outcome(dialling.target().port());
            let now = dialling.start + Duration::from_secs(seconds);
            match dialling.next(&kind.into(), now, TIMEOUT) {
                Some(next) => dialling = next,
                None => return Some((now - start).as_secs()),
            }
        }
        None
    }

    #[test]
    fn a_caller_waits_out_an_outage_for_the_timeout_and_a_full_backlog_for_ever() {
        use ErrorKind::*;
        for failure in [(TimedOut, 3), (TimedOut, 7), (HostUnreachable, 3), (NetworkUnreachable, 0)] {
            assert!(caller_gives_up(|_| failure).is_some_and(|time| (31..=60).contains(&time)), "{failure:?}");
        }
        assert_eq!(caller_gives_up(|_| (ConnectionRefused, 0)), Some(0));
        assert_eq!(caller_gives_up(|port| if port == 1 { (TimedOut, 7) } else { (ConnectionRefused, 0) }), None);
    }
}
