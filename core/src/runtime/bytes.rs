//! Messages of plain bytes, for the library's own conversations.

use std::future::poll_fn;
use std::task::Poll;

use super::Runtime;
use crate::engine::Address;
use crate::engine::requests::Role;
use crate::envelope::Envelope;
use crate::{Buffer, Result, Span};

/// A buffer over plain values.
///
/// # Safety
///
/// The values outlive every operation given the buffer, and any bytes are a valid `T`.
pub(crate) unsafe fn lend<T: Copy>(values: &mut [T]) -> Buffer {
    // SAFETY: the caller's promise.
    Buffer::bytes(unsafe { Span::new(values.as_mut_ptr().cast(), size_of_val(values)) })
}

impl Runtime {
    /// Starts sending a copy of `bytes` now, and gives the wait for its end.
    pub(crate) fn send_bytes(&self, to: Address, bytes: &[u8]) -> impl Future<Output = Result<()>> {
        let mut bytes = bytes.to_vec();
        let mut engine = self.lock();
        let request = engine.protocol.requests.create();
        if let Ok(request) = request {
            // SAFETY: the future keeps the copy until the send is complete, and every caller awaits it.
            engine.send(request, to, &unsafe { lend(&mut bytes) }, false);
        }
        drop(engine);
        async move {
            let completion = self.completion(request?).await;
            drop(bytes);
            completion.into_result().map(drop)
        }
    }

    /// Receives a message of any length.
    pub(crate) async fn receive_bytes(&self, pattern: Envelope) -> Result<Vec<u8>> {
        let request = self.lock().protocol.requests.create()?;
        let (arrival, status) = poll_fn(|context| {
            context.waker().wake_by_ref();
            self.lock().protocol.probe(pattern, true).map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        let mut bytes = vec![0; status.bytes];
        {
            let mut engine = self.lock();
            let slot = &mut engine.protocol.requests[request];
            (slot.role, slot.sequence) = (Role::Probed, arrival);
            // SAFETY: the receive is awaited before the bytes are touched.
            engine.receive_probed(request, &unsafe { lend(&mut bytes) });
        }
        self.completion(request).await.into_result().map(|_| bytes)
    }
}
