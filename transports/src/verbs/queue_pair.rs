//! One reliable connection.

use std::collections::VecDeque;
use std::io;
use std::mem::zeroed;
use std::net::Ipv6Addr;

use ferrule_verbs_sys::{
    ibv_access_flags, ibv_post_send, ibv_qp, ibv_qp_attr, ibv_qp_attr_mask as Mask, ibv_qp_init_attr, ibv_qp_state,
    ibv_qp_type, ibv_send_flags, ibv_send_wr, ibv_sge, ibv_wr_opcode,
};

use super::library::{Library, Owned};
use super::port::Port;
use super::{Device, checked};
use crate::rdma::adapter::{ConnectionId, Sge, Work};

/// Work requests that a send queue holds.
const DEPTH: u32 = 64;
/// Of inline sends in a row, one in this many asks for a completion, which frees the slots of them all.
const SIGNAL_EVERY: u8 = 16;
/// Retries while the receiver has no buffer. Seven means for ever: it may be computing.
const RNR_RETRIES: u8 = 7;
/// The code for 0.64 ms between those retries.
const RNR_TIMER: u8 = 12;

/// On RoCE the kernel looks up the peer's MAC address, and gives up after a second. It is asked this often.
const RESOLUTIONS: usize = 8;

/// What the id of a work request stands for. That of a receive is just its buffer's number.
#[derive(Clone, Copy)]
pub(super) struct WrId {
    pub(super) connection: ConnectionId,
    pub(super) serial: u16,
    /// The slots in the send queue that its completion frees.
    pub(super) slots: u8,
}

impl WrId {
    const SENT: u64 = 1 << 63;

    #[inline]
    fn encode(self) -> u64 {
        Self::SENT | u64::from(self.slots) << 48 | u64::from(self.serial) << 32 | u64::from(self.connection.0)
    }

    #[inline]
    pub(super) fn decode(bits: u64) -> Option<Self> {
        let wr_id =
            Self { connection: ConnectionId(bits as u32), serial: (bits >> 32) as u16, slots: (bits >> 48) as u8 };
        (bits & Self::SENT != 0).then_some(wr_id)
    }
}

/// What one end tells the other.
pub(super) struct PairAddress {
    pub(super) gid: Ipv6Addr,
    number: u32,
    sequence: u32,
    lid: u16,
    mtu: u8,
    /// How many reads it serves at once.
    reads: u8,
}

impl PairAddress {
    fn encode(&self) -> Vec<u8> {
        let small = [self.mtu, self.reads];
        let (number, sequence) = (self.number.to_le_bytes(), self.sequence.to_le_bytes());
        [&self.gid.octets()[..], &number, &sequence, &self.lid.to_le_bytes(), &small].concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (&gid, bytes) = bytes.split_first_chunk::<16>()?;
        let (&number, bytes) = bytes.split_first_chunk()?;
        let (&sequence, bytes) = bytes.split_first_chunk()?;
        let (&lid, &[mtu, reads]) = bytes.split_first_chunk()? else { return None };
        let (number, sequence, lid) =
            (u32::from_le_bytes(number), u32::from_le_bytes(sequence), u16::from_le_bytes(lid));
        Some(Self { gid: gid.into(), number, sequence, lid, mtu, reads })
    }
}

pub(super) struct QueuePair {
    qp: Owned<ibv_qp>,
    ours: PairAddress,
    /// The bytes that it takes inline. Some drivers accept a wish for more, and then read the buffer later.
    pub(super) inline: usize,
    pub(super) serial: u16,
    depth: usize,
    /// The ids of the work in the send queue, oldest first.
    posted: VecDeque<u32>,
    /// Work requests since the last that asked for a completion.
    unsignalled: u8,
    /// What the first completion that failed said.
    pub(super) failure: Option<String>,
}

impl QueuePair {
    /// Makes the queue pair for the device's next connection.
    pub(super) fn new(device: &Device, inline: usize) -> io::Result<Self> {
        let Device { verbs, port, .. } = device;
        let depth = DEPTH.min(port.limits.max_qp_wr as u32);
        // SAFETY: the attributes are plain data, and the device drops its queue pairs before what they are made from
        // (rules 1 and 2 of verbs).
        let (qp, inline) = unsafe {
            let mut wish: ibv_qp_init_attr = zeroed();
            (wish.send_cq, wish.recv_cq, wish.srq) = (device.cq.raw, device.cq.raw, device.srq.raw);
            wish.qp_type = ibv_qp_type::IBV_QPT_RC;
            (wish.cap.max_send_wr, wish.cap.max_inline_data) = (depth, inline as u32);
            wish.qp_context = std::ptr::without_provenance_mut(device.pairs.vacant_key());
            wish.cap.max_send_sge = port.limits.max_sge.min(2) as u32;
            let qp = Owned::new((verbs.ibv_create_qp)(device.pd.raw, &mut wish), verbs.ibv_destroy_qp)?;
            (qp, inline.min(wish.cap.max_inline_data as usize))
        };
        let ours = PairAddress {
            gid: port.gid,
            // SAFETY: the queue pair is live (rule 1 of verbs).
            number: unsafe { (*qp.raw).qp_num },
            // Packets left over from an earlier pair of this number then do not fit.
            sequence: getrandom::u32()? & 0xff_ffff,
            lid: port.attributes.lid,
            mtu: port.attributes.active_mtu as u8,
            reads: port.limits.max_qp_rd_atom.min(16) as u8,
        };
        let (serial, depth, posted) = (device.serial, depth as usize, VecDeque::with_capacity(depth as usize));
        let pair = Self { qp, ours, inline, serial, depth, posted, unsignalled: 0, failure: None };
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        pair.enter(verbs, ibv_qp_state::IBV_QPS_INIT, mask, |it| {
            (it.port_num, it.pkey_index) = (port.number, port.pkey_index);
            it.qp_access_flags =
                (ibv_access_flags::IBV_ACCESS_REMOTE_READ | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE).0;
        })?;
        Ok(pair)
    }

    pub(super) fn end_address(&self) -> Vec<u8> {
        self.ours.encode()
    }

    pub(super) fn join(&self, verbs: &Library, port: &Port, theirs: &PairAddress) -> io::Result<()> {
        let ours = &self.ours;
        let mask = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
        let mask = mask | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        self.enter(verbs, ibv_qp_state::IBV_QPS_RTR, mask, |it| {
            (it.dest_qp_num, it.rq_psn, it.path_mtu) =
                (theirs.number, theirs.sequence, ours.mtu.min(theirs.mtu).into());
            (it.max_dest_rd_atomic, it.min_rnr_timer) = (ours.reads, RNR_TIMER);
            (it.ah_attr.dlid, it.ah_attr.port_num, it.ah_attr.sl) =
                (theirs.lid, port.number, port.options.service_level);
            if port.needs_global_route(theirs.gid) {
                (it.ah_attr.is_global, it.ah_attr.grh.traffic_class) = (1, port.traffic_class);
                it.ah_attr.grh.dgid.raw = theirs.gid.octets();
                (it.ah_attr.grh.sgid_index, it.ah_attr.grh.hop_limit) = (port.gid_index, 64);
            }
        })?;
        let mask = Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        self.enter(verbs, ibv_qp_state::IBV_QPS_RTS, mask | Mask::IBV_QP_MAX_QP_RD_ATOMIC, |it| {
            (it.sq_psn, it.timeout, it.retry_cnt, it.rnr_retry) = (ours.sequence, port.options.timeout, 7, RNR_RETRIES);
            it.max_rd_atomic = port.limits.max_qp_init_rd_atom.min(theirs.reads.into()) as u8;
        })
    }

    /// Flushes its work, and has it take no more packets.
    pub(super) fn halt(&self, verbs: &Library) {
        // Only a device that has died refuses, and its queue pairs have stopped anyway.
        let _ = self.enter(verbs, ibv_qp_state::IBV_QPS_ERR, Mask(0), |_| {});
    }

    fn enter(
        &self,
        verbs: &Library,
        state: ibv_qp_state::Type,
        mask: Mask,
        set: impl FnOnce(&mut ibv_qp_attr),
    ) -> io::Result<()> {
        // SAFETY: the attributes are plain data, and the queue pair is live (rules 1 and 2 of verbs).
        unsafe {
            let mut attributes: ibv_qp_attr = zeroed();
            attributes.qp_state = state;
            set(&mut attributes);
            let mask = (mask | Mask::IBV_QP_STATE).0 as i32;
            let mut outcomes =
                (0..RESOLUTIONS).map(|_| checked((verbs.ibv_modify_qp)(self.qp.raw, &mut attributes, mask)));
            let is_final =
                |outcome: &io::Result<()>| !outcome.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::TimedOut);
            outcomes.find(is_final).unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))
        }
    }

    /// Frees the oldest slots of the send queue, up to one that has completed, and gives the ids of their work.
    #[inline]
    pub(super) fn acknowledge(&mut self, slots: u8) -> impl Iterator<Item = u32> {
        (0..slots).map_while(|_| self.posted.pop_front())
    }

    pub(super) fn outstanding(&self) -> usize {
        self.posted.len()
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.posted.len() < self.depth
    }

    /// Posts work for which there is room.
    #[inline(always)]
    pub(super) fn post(&mut self, connection: ConnectionId, work: Work, id: u32, must_signal: bool) -> io::Result<()> {
        let (opcode, pieces, remote) = match &work {
            Work::Send(pieces) => (ibv_wr_opcode::IBV_WR_SEND, *pieces, None),
            Work::Fence(piece) => (ibv_wr_opcode::IBV_WR_SEND, std::slice::from_ref(piece), None),
            Work::Read(piece, remote) => (ibv_wr_opcode::IBV_WR_RDMA_READ, std::slice::from_ref(piece), Some(remote)),
            Work::Write(piece, remote) => (ibv_wr_opcode::IBV_WR_RDMA_WRITE, std::slice::from_ref(piece), Some(remote)),
        };
        let is_inline = pieces[0].descriptor.is_none();
        let may_wait = is_inline && !must_signal && matches!(work, Work::Send(_));
        let is_signalled = !may_wait || self.unsignalled + 1 == SIGNAL_EVERY || self.posted.len() + 1 == self.depth;
        let wr_id = WrId { connection, serial: self.serial, slots: self.unsignalled + 1 };
        let mut entries = [entry(pieces[0]), entry(pieces[pieces.len() - 1])];
        // SAFETY: the request is plain data. The pieces are registered, and stay so until the work completes (rules 2
        // and 3 of verbs).
        unsafe {
            let mut request: ibv_send_wr = zeroed();
            (request.wr_id, request.opcode) = (wr_id.encode(), opcode);
            (request.sg_list, request.num_sge) = (entries.as_mut_ptr(), pieces.len() as i32);
            request.send_flags = (u32::from(is_inline) * ibv_send_flags::IBV_SEND_INLINE.0)
                | (u32::from(is_signalled) * ibv_send_flags::IBV_SEND_SIGNALED.0);
            if let Some(remote) = remote {
                (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (remote.address, remote.key as u32);
            }
            checked(ibv_post_send(self.qp.raw, &mut request, &mut std::ptr::null_mut()))?;
        }
        self.posted.push_back(id);
        self.unsignalled = if is_signalled { 0 } else { self.unsignalled + 1 };
        Ok(())
    }
}

#[inline]
pub(super) fn entry(piece: Sge) -> ibv_sge {
    let addr = piece.span.start().expose_provenance() as u64;
    ibv_sge { addr, length: piece.span.len() as u32, lkey: piece.descriptor.unwrap_or(0) as u32 }
}
