//! Blocking sends and receives.

use ferrule_core::calls::RustCall;
use ferrule_core::{self as core, Completion, Mode, Outbound, Result, Tag, ensure};

use crate::communicator::rank;
use crate::{Communicator, Data, Elements, ElementsMut};

/// As a receive's tag, accepts any.
pub const ANY_TAG: Option<u32> = None;

/// Whom a receive accepts. A rank converts to it, and so does an `Option` of one, where `None` is nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// This rank.
    Rank(usize),
    /// Any rank.
    Any,
    /// The receive completes at once, with nothing: what lies beyond the edge of a grid.
    Nobody,
}

impl From<usize> for Source {
    #[inline]
    fn from(rank: usize) -> Self {
        Self::Rank(rank)
    }
}

impl From<Option<usize>> for Source {
    #[inline]
    fn from(rank: Option<usize>) -> Self {
        rank.map_or(Self::Nobody, Self::Rank)
    }
}

#[inline(always)]
pub(crate) fn source(from: impl Into<Source>) -> core::Source {
    match from.into() {
        Source::Rank(number) => core::Source::Rank(rank(number)),
        Source::Any => core::Source::Any,
        Source::Nobody => core::Source::Null,
    }
}

/// What a receive got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender, unless the receive was from nobody.
    pub source: Option<usize>,
    /// The message's tag.
    pub tag: u32,
    /// How many values it had.
    pub count: usize,
}

impl Status {
    /// Fails if the bytes are no whole number of values, which shows that they were sent as another type.
    #[inline(always)]
    pub(crate) fn of<T: Data>(status: core::Status) -> Result<Self> {
        let (bytes, size) = (status.bytes, T::datatype().size().max(1));
        ensure!(
            bytes.is_multiple_of(size),
            Type,
            "{} bytes arrived, which are no whole number of {}",
            { bytes },
            std::any::type_name::<T>()
        );
        let source = if let core::Source::Rank(rank) = status.source { Some(rank.index()) } else { None };
        Ok(Self { source, tag: status.tag.map_or(0, |tag| tag.0), count: bytes / size })
    }

    #[inline(always)]
    pub(crate) fn after<T: Data>(completion: Completion) -> Result<Self> {
        Self::of::<T>(completion.into_result()?)
    }
}

impl Communicator<'_> {
    /// Sends `data` to a rank, or to nobody for `None`. It may wait until the message is received.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// if me == 0 {
    ///     world.send(&[1, 2, 3], 1, 7)?;
    /// } else {
    ///     world.receive(&mut [0; 3], 0, 7)?;
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn send(&self, data: &(impl Elements + ?Sized), to: impl Into<Option<usize>>, tag: u32) -> Result<()> {
        self.send_in(Mode::Standard, data, to, tag)
    }

    /// Like [`send`](Self::send), in another mode. MPI's ready mode is the standard one here.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// if me == 0 {
    ///     world.send_in(Mode::Synchronous, &[1], 1, 0)?; // Rank 1 has now begun its receive.
    /// } else {
    ///     world.receive(&mut [0], 0, 0)?;
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn send_in(
        &self,
        mode: Mode,
        data: &(impl Elements + ?Sized),
        to: impl Into<Option<usize>>,
        tag: u32,
    ) -> Result<()> {
        let _call = RustCall::begin(["MPI_Send", "MPI_Ssend", "MPI_Bsend"][mode as usize]);
        // SAFETY: the send is complete when the call returns (rule 2 of `data`).
        self.comm.send(&unsafe { data.lend() }, to.into().map(rank), Tag(tag), mode)
    }

    /// Receives a message that fits `data`. A longer one is an error.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// if me == 0 {
    ///     world.send(&[1, 2, 3], 1, 7)?;
    /// } else {
    ///     let mut room = [0; 8];
    ///     let status = world.receive(&mut room, Source::Any, ANY_TAG)?;
    ///     assert_eq!((&room[..status.count], status.source, status.tag), (&[1, 2, 3][..], Some(0), 7));
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn receive<B: ElementsMut + ?Sized>(
        &self,
        data: &mut B,
        from: impl Into<Source>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        let _call = RustCall::begin("MPI_Recv");
        // SAFETY: the receive is complete when the call returns (rules 2 and 3 of `data`).
        let (room, _bools) = unsafe { data.lend_mut() };
        Status::after::<B::Item>(self.comm.recv(&room, source(from), tag.into().map(Tag))?)
    }

    /// Receives a message of any length.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// if me == 0 {
    ///     world.send(&[1, 2, 3], 1, 7)?;
    /// } else {
    ///     assert_eq!(world.receive_vec::<i32>(0, 7)?.0, [1, 2, 3]);
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn receive_vec<T: Data>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(Vec<T>, Status)> {
        let _call = RustCall::begin("MPI_Recv");
        self.matched_probe(from, tag)?.receive_vec()
    }

    /// Sends and receives at once, with one tag, so that a ring of ranks cannot deadlock.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(3, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// // On 3 ranks.
    /// let mut theirs = [0];
    /// world.send_receive(&[me], (me + 1) % 3, &mut theirs, (me + 2) % 3, 0)?;
    /// assert_eq!(theirs, [(me + 2) % 3]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn send_receive<B: ElementsMut + ?Sized>(
        &self,
        send: &(impl Elements + ?Sized),
        to: impl Into<Option<usize>>,
        receive: &mut B,
        from: impl Into<Source>,
        tag: u32,
    ) -> Result<Status> {
        let _call = RustCall::begin("MPI_Sendrecv");
        // SAFETY: both halves are complete when the call returns (rules 2 and 3 of `data`).
        let (send, (receive, _bools)) = unsafe { (send.lend(), receive.lend_mut()) };
        let outbound = Outbound { buffer: Some(&send), to: to.into().map(rank), tag: Tag(tag) };
        Status::after::<B::Item>(self.comm.sendrecv(outbound, &receive, source(from), Some(Tag(tag)))?)
    }

    /// Like [`send_receive`](Self::send_receive), with what arrives replacing the `data` that is sent.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut data = [me];
    /// world.send_receive_replace(&mut data, 1 - me, 1 - me, 0)?;
    /// assert_eq!(data, [1 - me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn send_receive_replace<B: ElementsMut + ?Sized>(
        &self,
        data: &mut B,
        to: impl Into<Option<usize>>,
        from: impl Into<Source>,
        tag: u32,
    ) -> Result<Status> {
        let _call = RustCall::begin("MPI_Sendrecv_replace");
        // SAFETY: both halves are complete when the call returns (rules 2 and 3 of `data`).
        let (data, _bools) = unsafe { data.lend_mut() };
        let outbound = Outbound { buffer: None, to: to.into().map(rank), tag: Tag(tag) };
        Status::after::<B::Item>(self.comm.sendrecv(outbound, &data, source(from), Some(Tag(tag)))?)
    }

    /// Waits for a message, and says what a receive of `T`s would get.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// if me == 0 {
    ///     world.send(&[1, 2, 3], 1, 7)?;
    /// } else {
    ///     let mut room = vec![0; world.probe::<i32>(0, 7)?.count];
    ///     world.receive(&mut room, 0, 7)?;
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn probe<T: Data>(&self, from: impl Into<Source>, tag: impl Into<Option<u32>>) -> Result<Status> {
        let _call = RustCall::begin("MPI_Probe");
        Status::of::<T>(self.comm.probe(source(from), tag.into().map(Tag), true)?.expect("the probe waits"))
    }

    /// Like [`probe`](Self::probe), if there is a message now.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// if me == 0 {
    ///     world.send(&[1, 2, 3], 1, 7)?;
    /// } else {
    ///     while world.try_probe::<i32>(0, 7)?.is_none() {
    ///         // Compute here.
    ///     }
    ///     world.receive(&mut [0; 3], 0, 7)?;
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn try_probe<T: Data>(&self, from: impl Into<Source>, tag: impl Into<Option<u32>>) -> Result<Option<Status>> {
        let _call = RustCall::begin("MPI_Iprobe");
        self.comm.probe(source(from), tag.into().map(Tag), false)?.map(Status::of::<T>).transpose()
    }
}
