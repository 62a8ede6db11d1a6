//! Messages of any value that serde can serialise, in the postcard format.

use ferrule_core::calls::RustCall;
use ferrule_core::{Result, ensure, error};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Communicator, Source, Status};

fn encode(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(|cause| error!(Type, "cannot serialise the value: {cause}"))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let name = std::any::type_name::<T>();
    let (value, rest) =
        postcard::take_from_bytes(bytes).map_err(|cause| error!(Type, "the message is no {name}: {cause}"))?;
    ensure!(rest.is_empty(), Type, "the message is no {name}: {} bytes are left over", rest.len());
    Ok(value)
}

impl Communicator<'_> {
    /// Sends a value, for [`receive_value`](Self::receive_value).
    #[track_caller]
    pub fn send_value(&self, value: &(impl Serialize + ?Sized), to: usize, tag: u32) -> Result<()> {
        self.send(&encode(value)?, to, tag)
    }

    /// Receives a value. The status counts its bytes.
    #[track_caller]
    pub fn receive_value<T: DeserializeOwned>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(T, Status)> {
        let (bytes, status) = self.receive_vec(from, tag)?;
        Ok((decode(&bytes)?, status))
    }

    /// Gives every rank the root's `value`.
    #[track_caller]
    pub fn broadcast_value<T: Serialize + DeserializeOwned>(&self, value: &mut T, root: usize) -> Result<()> {
        let _call = RustCall::begin("MPI_Bcast");
        let is_root = self.rank() == root;
        let mut bytes = if is_root { encode(value)? } else { Vec::new() };
        let mut len = [bytes.len()];
        self.broadcast(&mut len, root)?;
        bytes.resize(len[0], 0);
        self.broadcast(&mut bytes, root)?;
        if is_root { Ok(()) } else { decode(&bytes).map(|received| *value = received) }
    }
}
