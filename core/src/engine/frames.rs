//! What each frame that a transport delivers means.

use ferrule_transports::{Detour, Flow, Peer, ProcessId, Sink, Span, Token};

use super::Protocol;
use super::active::HandlerId;
use super::loss::Tiding;
use super::one_sided;
use super::operation::Operation;
use super::peers::ShortPath;
use super::receive::{Inflow, Target};
use super::rendezvous::{Deferred, PART};
use super::requests::Request;
use super::unexpected::{Announcement, Content};
use super::wire::{self, Header};
use crate::codec::Field;

impl Sink for Protocol {
    #[inline(always)]
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        if let Some(inflow) = self.peers[from].inflow {
            return self.continue_body(from, inflow, frame);
        }
        let Some((kind, envelope, data)) = wire::read_short(frame) else { return on_header(self, from, frame) };
        let message = Announcement { from, envelope, len: data.len(), send: kind.send(), signature: None };
        self.arrive(message, Content::Eager(data))
    }

    fn landing(&mut self, from: Peer) -> Option<Span> {
        let Inflow { target: Target::Receive(receive), offset, end } = self.peers[from].inflow? else { return None };
        let payload = &self.requests[receive].operation.as_receive().payload;
        let bytes = Some(offset..end.min(payload.len())).filter(|bytes| !bytes.is_empty())?;
        match payload.pipeline() {
            Some(pipeline) => Some(pipeline.room(bytes)),
            None => Some(payload.span()?.part(offset, bytes.len())),
        }
    }

    fn landed(&mut self, from: Peer, len: usize) {
        if let Some(inflow @ Inflow { target: Target::Receive(receive), .. }) = self.peers[from].inflow {
            self.requests[receive].operation.as_receive().payload.pipeline().inspect(|pipeline| pipeline.fill(len));
            self.count_body(from, inflow, len);
        }
    }

    /// A token stands for a counted access, or holds a request and above that the part that has been read or sent.
    fn completed(&mut self, token: Token) {
        if let Some(access) = one_sided::counted_by(token) {
            return self.counters.end(access);
        }
        let (request, index) = (Request::from_bits(token.0 as u32), (token.0 >> 32) as usize);
        match &self.requests[request].operation {
            Operation::Receive(_) => return self.on_fetched(request, index),
            Operation::Send(send) => _ = send.payload.pipeline().inspect(|pipeline| pipeline.release(index * PART)),
            _ => {}
        }
        self.count_event(request);
    }

    fn identify(&mut self, process: ProcessId) -> Peer {
        self.peers.identify(process)
    }

    fn warn(&mut self, cause: Detour, advice: &str) {
        self.process.warn(cause, advice);
    }
}

#[inline(never)]
fn on_header(protocol: &mut Protocol, from: Peer, mut frame: &[u8]) -> Flow {
    let Some(header) = Header::read(&mut frame) else {
        let sender = protocol.describe(from);
        protocol
            .process
            .fatal(format_args!("{sender} sent a frame that makes no sense. Do both run one version of Ferrule?"))
    };
    let mut arrive = |envelope, len, send, content| {
        let signature = protocol.peers[from].signature.take().map(|signature| *signature);
        protocol.arrive(Announcement { from, envelope, len, send, signature }, content)
    };
    match header {
        Header::Eager { envelope, len, send } => return arrive(envelope, len, send, Content::Eager(frame)),
        Header::Rts { envelope, len, send, exposed } => {
            _ = arrive(envelope, len, Some(send), Content::Rendezvous(&exposed))
        }
        Header::Cts { send, receive, offset, len } => protocol.send_data(from, send, receive, offset..offset + len),
        Header::Share { send, receive, wanted, len } => {
            let copy =
                move |protocol: &mut Protocol, room: &[u8]| protocol.on_share(from, (send, receive), wanted, room);
            return protocol.collect_body(from, len, frame, copy);
        }
        Header::Placed { receive, len } => _ = protocol.count_bytes(receive, len),
        Header::Data { receive, offset, len } => {
            protocol.ask_for_more(receive);
            return protocol.begin_body(from, receive, offset..offset + len, frame);
        }
        Header::Ack { request } => {
            protocol.count_event(request);
            return protocol.flow();
        }
        Header::Confirm { counter } => {
            protocol.counters.end(counter.confirmation());
            protocol.epoch += 1;
            return protocol.flow();
        }
        Header::Refuse { counter } => {
            protocol.counters.note_failure(counter);
            protocol.counters.end(counter.confirmation());
            protocol.epoch += 1;
        }
        Header::Notice { len } => {
            let note = move |protocol: &mut Protocol, notice: &[u8]| {
                protocol.tell_runtime(Tiding::Notice(from, notice.into()));
            };
            return protocol.collect_body(from, len, frame, note);
        }
        Header::Lead { len } => return protocol.on_lead(from, len, frame),
        Header::Verdict { is_sound } => protocol.on_verdict(from, is_sound),
        Header::Expose { send, receive, offset, len } => {
            protocol.defer(Deferred::Expose { send, receive, part: offset..offset + len });
        }
        Header::Exposed { receive, offset, len, remote } => {
            protocol.defer(Deferred::Fetch { receive, part: offset..offset + len, remote });
        }
        Header::Fetched { send, offset } => {
            protocol.release_part(send, offset);
            protocol.requests[send].operation.as_send().payload.pipeline().inspect(|pipeline| pipeline.release(offset));
        }
        Header::Withdraw { sequence, send } => protocol.on_withdraw(from, sequence, send),
        Header::Withdrawn { send, cancelled } => protocol.on_withdrawn(send, cancelled),
        Header::Throttle { on } => {
            let state = &mut protocol.peers[from];
            (state.is_throttled, state.short_path) = (on, ShortPath::CLOSED);
        }
        Header::Types { signature, len } => {
            let note = move |protocol: &mut Protocol, site: &[u8]| protocol.expect_types(from, signature, site);
            return protocol.collect_body(from, len, frame, note);
        }
        Header::Active { handler, len } => return protocol.on_active(from, HandlerId(handler), len, frame),
        Header::Introduction { len } => {
            let note = move |protocol: &mut Protocol, address: &[u8]| {
                protocol.peers.set_short_address(from, address.to_vec().into());
            };
            return protocol.collect_body(from, len, frame, note);
        }
    }
    Flow::Continue
}
