//! Asynchronous events: what happens to a port or a queue without a completion to tell of it.

use std::mem::zeroed;

use ferrule_verbs_sys::*;

use super::Device;
use crate::rdma::adapter::{ConnectionId, Event};
use crate::{Error, Result};

impl Device {
    /// The next event that the protocol must act on.
    pub(super) fn next_event(&mut self) -> Result<Option<Event>> {
        if let Some(connection) = self.refusing.pop() {
            return Ok(Some(Event::Failed(connection)));
        }
        loop {
            // SAFETY: the context is open and does not block. What an event names lives until it is acknowledged, and
            // its type says which member of the union that is.
            let (event, port, connection) = unsafe {
                let mut event: ibv_async_event = zeroed();
                if (self.verbs.ibv_get_async_event)(self.port.context.raw, &mut event) != 0 {
                    return Ok(None);
                }
                let is_of_pair =
                    [IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR].contains(&event.event_type);
                let connection = is_of_pair.then(|| ConnectionId((*event.element.qp).qp_context.addr() as u32));
                (self.verbs.ibv_ack_async_event)(&mut event);
                let port = event.element.port_num;
                (event, port, connection)
            };
            // A context hears of all the ports of its device.
            let is_ours = port == self.port.number.into();
            // Peers that failed to reach the port's old address may reach a new one.
            let changes = [IBV_EVENT_PORT_ACTIVE, IBV_EVENT_LID_CHANGE, IBV_EVENT_GID_CHANGE, IBV_EVENT_PKEY_CHANGE];
            if let Some(connection) = connection {
                return Ok(Some(Event::Failed(connection)));
            } else if [IBV_EVENT_DEVICE_FATAL].contains(&event.event_type)
                || is_ours && [IBV_EVENT_PORT_ERR].contains(&event.event_type)
            {
                return Ok(Some(Event::PortDown));
            } else if is_ours && changes.contains(&event.event_type) && self.port.survey(self.verbs).is_ok() {
                return Ok(Some(Event::PortUp));
            } else if [IBV_EVENT_CQ_ERR, IBV_EVENT_SRQ_ERR].contains(&event.event_type) {
                // Packets that their senders count as delivered are lost with such a queue.
                let queue = if [IBV_EVENT_CQ_ERR].contains(&event.event_type) { "completion" } else { "receive" };
                let why = format!("the {queue} queue of {self} has failed");
                return Err(Error::Unusable { why, remedy: "See `dmesg`, or set FERRULE_TRANSPORTS=shm,tcp.".into() });
            }
        }
    }
}
