//! Requests and messages. The core numbers and checks them, so they need no slab here.

use ferrule_core::{Class, Message, Request};

use super::{Decode, Name, Variable, invalid};
use crate::abi::{Constant, mpi};
use crate::failure::Result;
use crate::handle::{Kind, RawHandle};

impl Kind for Request {
    const KIND: u32 = 11;
    const NULL: Constant = mpi::REQUEST_NULL;
    const CLASS: Class = Class::Request;
    const NOUN: &'static str = "request";
}

impl Kind for Message {
    const KIND: u32 = 12;
    const NULL: Constant = mpi::MESSAGE_NULL;
    const CLASS: Class = Class::Request;
    const NOUN: &'static str = "message";
}

impl RawHandle {
    /// The request, or none for `MPI_REQUEST_NULL`.
    #[inline]
    pub(crate) fn request(self, name: Name) -> Result<Option<Request>> {
        match self.payload(Request::KIND) {
            Some(bits) => Ok(Some(Request::from_bits(bits))),
            None if self.is(mpi::REQUEST_NULL) => Ok(None),
            None => Err(invalid::<Request>(self, name)),
        }
    }
}

impl Decode<RawHandle> for Option<Request> {
    unsafe fn decode(raw: RawHandle, name: Name) -> Result<Self> {
        raw.request(name)
    }
}

impl Decode<RawHandle> for Request {
    unsafe fn decode(raw: RawHandle, name: Name) -> Result<Self> {
        raw.request(name)?.ok_or_else(|| invalid::<Self>(raw, name))
    }
}

impl Variable<Request> {
    /// The request, or none for `MPI_REQUEST_NULL`.
    #[inline]
    pub(crate) fn request(self) -> Result<Option<Request>> {
        self.raw().request(self.name)
    }

    /// The request, which may not be null.
    #[inline]
    pub(crate) fn required(self) -> Result<Request> {
        self.request()?.ok_or_else(|| invalid::<Request>(self.raw(), self.name))
    }

    /// Gives the program the request that an operation has `started`.
    #[inline]
    pub(crate) fn start(self, started: ferrule_core::Result<Request>) -> Result<()> {
        self.set_request(started?);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn set_request(self, request: Request) {
        self.set_raw(RawHandle::new(Request::KIND, request.bits()));
    }
}

impl Variable<Message> {
    /// The message, or none for `MPI_MESSAGE_NO_PROC`.
    pub(crate) fn message(self) -> Result<Option<Message>> {
        match self.raw().payload(Message::KIND) {
            Some(bits) => Ok(Some(Message(Request::from_bits(bits)))),
            None if self.raw().is(mpi::MESSAGE_NO_PROC) => Ok(None),
            None => Err(invalid::<Message>(self.raw(), self.name)),
        }
    }

    pub(crate) fn set_message(self, message: Option<Message>) {
        self.set_raw(message.map_or(mpi::MESSAGE_NO_PROC.into(), |it| RawHandle::new(Message::KIND, it.0.bits())));
    }
}
