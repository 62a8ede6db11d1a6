//! The engine's part of `--check`: type signatures, buffers that are misused in flight, and sends that are buffered.
//!
//! With it on, no message takes the short path, and every payload keeps its datatype.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use ferrule_transports::Peer;
use rustc_hash::FxHashSet;

use super::operation::{Operation, Send, Stage};
use super::outbox::Outgoing;
use super::payload::Payload;
use super::requests::Request;
use super::unexpected::Announcement;
use super::wire::Header;
use super::{Address, Engine, Protocol};
use crate::buffer::{Buffer, Pipeline, Scratch};
use crate::calls::{self, SiteId};
use crate::codec::Encoded;
use crate::datatype::{Datatype, Predefined};
use crate::envelope::Envelope;
use crate::error;
use crate::error::Error;
use crate::process::Process;

/// Of a receive buffer with more runs than this, the rest is not compared with others.
const MOST_RUNS: usize = 1 << 16;

/// What a sender says of a message's types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    pub(crate) hash: u64,
    /// For the finding.
    pub(super) basic: Option<Predefined>,
    pub(super) sent_at: SiteId,
}

impl Signature {
    /// That of the first `len` bytes, unless they are packed, which matches anything.
    pub(crate) fn of(datatype: &Datatype, len: usize) -> Option<Self> {
        let (basic, sent_at) = (datatype.basic(), SiteId::default());
        (len > 0 && basic != Some(Predefined::Packed)).then(|| Self { hash: datatype.signature(len), basic, sent_at })
    }

    /// That of one of the program's own messages.
    pub(super) fn of_message(envelope: Envelope, payload: &Payload) -> Option<Self> {
        let buffer = payload.buffer().ok()?;
        envelope.context.is_point_to_point().then(|| Self::of(buffer.datatype(), buffer.len()))?
    }

    pub(crate) fn name(self) -> &'static str {
        self.basic.map_or("a mix of types", Predefined::name)
    }
}

/// What `--check` keeps for the process.
#[derive(Default)]
pub(super) struct Checks {
    claimed: Claimed,
    /// The sends that have once waited in vain for their receipts, and have none any more.
    excused: FxHashSet<SiteId>,
}

/// What it keeps for a request, until the program has seen that complete.
#[derive(Default)]
pub(super) struct Checked {
    started_at: SiteId,
    digest: Option<Digest>,
    _claim: Option<Claim>,
    receipt: Option<Receipt>,
}

impl Checked {
    /// The error of a complete send whose buffer is not what it was.
    #[cold]
    pub(super) fn error(&self) -> Option<Error> {
        let Digest { process, tag, .. } = self.digest.as_ref().filter(|it| hash(&it.buffer) != it.hash)?;
        let rank = process.id().rank;
        process.tell_finding(
            "the buffer of a send is changed before the send has completed",
            [
                (format!("rank {rank} starts it with tag {tag}"), self.started_at.site()),
                ("and finds it changed".into(), calls::site().site()),
            ],
        );
        process.fail_check(error!(
            Buffer,
            "the buffer of the send with tag {tag} was changed before the send had completed"
        ))
    }
}

/// A send's buffer, and a hash of what it held at the start.
struct Digest {
    process: Arc<Process>,
    buffer: Buffer<'static>,
    hash: u64,
    tag: u32,
}

fn hash(buffer: &Buffer<'_>) -> u64 {
    let (data, mut hasher, mut stage) = (Pipeline::up_to(buffer, buffer.len()), DefaultHasher::new(), [0; 4096]);
    for offset in (0..buffer.len()).step_by(stage.len()) {
        let piece = &mut stage[..4096.min(buffer.len() - offset)];
        data.pack(offset, piece);
        hasher.write(piece);
    }
    hasher.finish()
}

/// The memory of the receives under way: by the start of each run, its end and the receive's site. No two overlap.
type Claimed = Arc<Mutex<BTreeMap<usize, (usize, SiteId)>>>;

/// The runs that one receive has there, by their starts.
struct Claim(Claimed, Vec<usize>);

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claimed = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        self.1.iter().for_each(|start| _ = claimed.remove(start));
    }
}

/// Says whether a receive has matched a standard send that did not wait for one.
#[derive(Clone)]
pub(crate) struct Receipt {
    pub(crate) of: Address,
    sent_at: SiteId,
    has_come: Arc<AtomicBool>,
}

impl Receipt {
    pub(crate) fn has_come(&self) -> bool {
        self.has_come.load(Relaxed)
    }
}

impl Engine {
    /// The receipt that a complete send has yet to get, unless its site is excused.
    pub(crate) fn receipt_for(&mut self, request: Request) -> Option<Receipt> {
        let receipt = self.protocol.requests.get(request)?.extra.as_ref()?.checked.as_ref()?.receipt.clone()?;
        (!receipt.has_come() && !self.protocol.checks.excused.contains(&receipt.sent_at)).then_some(receipt)
    }

    /// Has no send from the site of this one wait for its receipt again.
    pub(crate) fn excuse(&mut self, receipt: &Receipt) {
        self.protocol.checks.excused.insert(receipt.sent_at);
    }
}

impl Protocol {
    /// Notes where a send is made. Only a program that `goes_on` while it is under way can change the buffer too early.
    #[cold]
    pub(super) fn check_send(&mut self, send: Request, envelope: Envelope, buffer: &Buffer<'static>, goes_on: bool) {
        let (process, tag) = (Arc::clone(&self.process), envelope.raw_tag());
        let digest = goes_on.then(|| Digest { process, buffer: buffer.clone(), hash: hash(buffer), tag });
        self.requests[send].extra().checked =
            Some(Checked { started_at: calls::site(), digest, ..Checked::default() }.into());
    }

    /// Notes where a receive is made, and finds out whether another has some of its memory.
    #[cold]
    pub(super) fn check_receive(&mut self, receive: Request, buffer: &Buffer<'static>) {
        let (started_at, mut runs, mut other) = (calls::site(), Vec::new(), None);
        buffer.datatype().for_each_run(0..buffer.len(), |offset, len| {
            let start = buffer.base().addr().wrapping_add_signed(offset);
            runs.extend((runs.len() < MOST_RUNS).then_some(start..start + len));
        });
        let mut claimed = self.checks.claimed.lock().unwrap_or_else(PoisonError::into_inner);
        runs.retain(|run| {
            let overlap = claimed.range(..run.end).next_back().map(|(_, &it)| it).filter(|&(end, _)| end > run.start);
            other = other.or(overlap.map(|(_, site)| site));
            overlap.is_none() && claimed.insert(run.start, (run.end, started_at)).is_none()
        });
        drop(claimed);
        if let Some(other) = other {
            let first = (format!("rank {} starts one", self.process.id().rank), other.site());
            let second = ("and before that has completed, another".into(), started_at.site());
            self.process.tell_finding("two receives under way share memory", [first, second]);
        }
        let _claim = Some(Claim(Arc::clone(&self.checks.claimed), runs.iter().map(|run| run.start).collect()));
        self.requests[receive].extra().checked = Some(Checked { started_at, _claim, ..Checked::default() }.into());
    }

    fn started_at(&self, request: Request) -> Option<SiteId> {
        Some(self.requests[request].extra.as_ref()?.checked.as_ref()?.started_at)
    }

    /// A request for the receiver to acknowledge, if a `send` that leaves eagerly as number `sequence` wants a receipt.
    #[cold]
    pub(super) fn ask_for_receipt(&mut self, send: Request, of: Address, sequence: u32) -> Option<Request> {
        let is_waited_for = !self.requests[send].is_detached && of.envelope.context.is_point_to_point();
        let may_wait = is_waited_for && !self.process.is_tolerant() && !self.peers.is_dynamic(of.peer);
        let sent_at = self.started_at(send).filter(|site| may_wait && !self.checks.excused.contains(site))?;
        let (stage, has_come) = (Stage::Announced { envelope: of.envelope, sequence }, Arc::<AtomicBool>::default());
        self.requests[send].extra().checked.as_mut()?.receipt =
            Some(Receipt { of, sent_at, has_come: Arc::clone(&has_come) });
        let request = self.start_internal(Operation::Send(Send::new(of.peer, stage, Payload::EMPTY)));
        self.requests[request].extra().callback = Some(Box::new(move |_, _| has_come.store(true, Relaxed)));
        Some(request)
    }

    /// Puts a message's `signature` and the site of its `send` before all else in an outbox that is being drained.
    #[cold]
    pub(super) fn announce_types(&mut self, to: Peer, send: Request, signature: Signature) {
        let site = postcard::to_stdvec(&self.started_at(send).unwrap_or_default().site()).expect("it is plain data");
        let (len, copy) = (site.len(), Scratch::copy_of(&site).unwrap_or_else(|error| self.process.fatal(error)));
        let body = self.start_internal(Operation::Send(Send::new(to, Stage::Internal, copy.into())));
        self.enqueue_first(to, Outgoing::body(body, Encoded::of(Header::Types { signature, len }), 0..len, None));
    }

    /// Keeps those for the sender's next message.
    pub(super) fn expect_types(&mut self, from: Peer, signature: Signature, site: &[u8]) {
        let sent_at = SiteId::of(postcard::from_bytes(site).unwrap_or_default());
        self.peers[from].signature = Some(Signature { sent_at, ..signature }.into());
    }

    /// Compares what was `sent` with the `payload` of the `receive` that has matched it, and gives the error if any.
    #[cold]
    pub(super) fn check_match(
        &self,
        receive: Request,
        message: Announcement,
        sent: Signature,
        payload: &Payload,
    ) -> Option<Error> {
        let (Announcement { from, envelope, len, .. }, buffer) = (message, payload.buffer().ok()?);
        let (source, tag) = (envelope.raw_source(), envelope.raw_tag());
        let tell = |mistake, what: &dyn std::fmt::Display, deed: String| {
            let sender = (format!("{} sends {what} with tag {tag}", self.describe(from)), sent.sent_at.site());
            let at = self.started_at(receive).unwrap_or_default().site();
            self.process.tell_finding(mistake, [sender, (format!("rank {} {deed}", self.process.id().rank), at)]);
        };
        if len > buffer.len() {
            let room = format!("has room for {}", buffer.len());
            tell("a message is longer than its receive buffer", &format_args!("{len} bytes"), room);
            return None;
        }
        let expected = Signature::of(buffer.datatype(), len).filter(|expected| expected.hash != sent.hash)?.name();
        tell("a message is received as another type than it was sent as", &sent.name(), format!("receives {expected}"));
        let sent = sent.name();
        self.process.fail_check(error!(
            Type,
            "the message from rank {source} with tag {tag} was sent as {sent}, but is received as {expected}"
        ))
    }
}
