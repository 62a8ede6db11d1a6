//! Messages of any value that serde can serialise, in the postcard format.

use std::pin::Pin;

use ferrule_core::calls::RustCall;
use ferrule_core::{Result, ensure, error};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Communicator, NoRoom, Operation, Pending, Source, Status};

type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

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

/// The bytes of one value for each of so many `ranks`, and how many each has.
fn encode_each(values: &[impl Serialize], ranks: usize) -> Result<(Vec<u8>, Vec<usize>)> {
    ensure!(values.len() == ranks, Count, "there are {} values for {ranks} ranks", values.len());
    let encoded = values.iter().map(encode).collect::<Result<Vec<_>>>()?;
    Ok((encoded.concat(), encoded.iter().map(Vec::len).collect()))
}

fn decode_each<T: DeserializeOwned>(mut bytes: &[u8], counts: &[usize]) -> Result<Vec<T>> {
    counts.iter().map(|&count| decode(bytes.split_off(..count).expect("they were counted"))).collect()
}

impl<'mpi> Communicator<'mpi> {
    /// Sends a value, for [`receive_value`](Self::receive_value).
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// if me == 0 {
    ///     world.send_value(&("steps", Some(12)), 1, 0)?;
    /// } else {
    ///     world.receive_value::<(String, Option<i32>)>(0, 0)?;
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn send_value(&self, value: &(impl Serialize + ?Sized), to: usize, tag: u32) -> Result<()> {
        self.send(&encode(value)?, to, tag)
    }

    /// Receives a value. The status counts its bytes.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// if me == 0 {
    ///     world.send_value(&("steps", Some(12)), 1, 0)?;
    /// } else {
    ///     let ((name, steps), _) = world.receive_value::<(String, Option<i32>)>(0, 0)?;
    ///     assert_eq!((&*name, steps), ("steps", Some(12)));
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn receive_value<T: DeserializeOwned>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(T, Status)> {
        let (bytes, status) = self.receive_vec(from, tag)?;
        Ok((decode(&bytes)?, status))
    }

    /// Starts sending a value. It is serialised at once, so the future does not borrow it.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
    /// let send = world.start_send_value("hello", 1 - me, 0)?;
    /// world.receive_value::<String>(1 - me, 0)?;
    /// send.await?;
    /// # Result::<()>::Ok(()) })?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn start_send_value(
        &self,
        value: &(impl Serialize + ?Sized),
        to: usize,
        tag: u32,
    ) -> Result<Pending<'mpi, Vec<u8>, NoRoom<u8>>> {
        self.start(Operation::send(encode(value)?, to, tag))
    }

    /// Starts receiving a value, as [`start_receive_vec`](Self::start_receive_vec) does.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
    /// drop(world.start_send_value("hello", 1 - me, 0)?);
    /// assert_eq!(world.start_receive_value::<String>(Source::Any, 0)?.await?.0, "hello");
    /// # Result::<()>::Ok(()) })?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn start_receive_value<T: DeserializeOwned + 'mpi>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Boxed<'mpi, Result<(T, Status)>>> {
        let bytes = self.start_receive_vec(from, tag)?;
        Ok(Box::pin(async { bytes.await.and_then(|done| Ok((decode(&done.received)?, done.status))) }))
    }

    /// Gives every rank the root's `value`.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut name = format!("rank {me}");
    /// world.broadcast_value(&mut name, 1)?;
    /// assert_eq!(name, "rank 1");
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn broadcast_value<T: Serialize + DeserializeOwned>(&self, value: &mut T, root: usize) -> Result<()> {
        let _call = RustCall::begin("MPI_Bcast");
        let is_root = self.is_root(root);
        let mut bytes = if is_root { encode(value)? } else { Vec::new() };
        let mut len = [bytes.len()];
        self.broadcast(&mut len, root)?;
        bytes.resize(len[0], 0);
        self.broadcast(&mut bytes, root)?;
        if is_root { Ok(()) } else { decode(&bytes).map(|received| *value = received) }
    }

    /// Gives the root everyone's `value`, in rank order.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let names = world.gather_values(&"x".repeat(me), 0)?;
    /// assert_eq!(names, (me == 0).then(|| vec![String::new(), "x".into()]));
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn gather_values<T: Serialize + DeserializeOwned>(&self, value: &T, root: usize) -> Result<Option<Vec<T>>> {
        let _call = RustCall::begin("MPI_Gatherv");
        self.gather_with_counts(&encode(value)?, root)?.map(|(bytes, counts)| decode_each(&bytes, &counts)).transpose()
    }

    /// Gives every rank everyone's `value`, in rank order.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// assert_eq!(world.all_gather_values(&format!("rank {me}"))?, ["rank 0", "rank 1"]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn all_gather_values<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let _call = RustCall::begin("MPI_Allgatherv");
        let (mine, mut counts) = (encode(value)?, vec![0; self.comm.targets().size()]);
        self.all_gather(&[mine.len()], &mut counts)?;
        let mut bytes = vec![0; counts.iter().sum()];
        self.all_gather_counted(&mine, &mut bytes, &counts).and_then(|()| decode_each(&bytes, &counts))
    }

    /// Gives each rank its own of the root's `values`, which has one for each. The other ranks' are ignored.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// assert_eq!(world.scatter_values(&[None, Some('a')], 0)?, [None, Some('a')][me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn scatter_values<T: Serialize + DeserializeOwned>(&self, values: &[T], root: usize) -> Result<T> {
        let _call = RustCall::begin("MPI_Scatterv");
        let (all, counts) = if self.is_root(root) { encode_each(values, self.size())? } else { Default::default() };
        let mut count = [0];
        self.scatter(&counts, &mut count, root)?;
        let mut bytes = vec![0; count[0]];
        self.scatter_counted(&all, &counts, &mut bytes, root).and_then(|()| decode(&bytes))
    }

    /// Sends each rank its own of the `values`, and gives theirs for this one.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let letters = world.all_to_all_values(&[format!("{me} to 0"), format!("{me} to 1")])?;
    /// assert_eq!(letters, [format!("0 to {me}"), format!("1 to {me}")]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn all_to_all_values<T: Serialize + DeserializeOwned>(&self, values: &[T]) -> Result<Vec<T>> {
        let _call = RustCall::begin("MPI_Alltoallv");
        let (sent, sent_counts) = encode_each(values, self.comm.targets().size())?;
        let mut counts = vec![0; values.len()];
        self.all_to_all(&sent_counts, &mut counts)?;
        let mut bytes = vec![0; counts.iter().sum()];
        self.all_to_all_counted(&sent, &sent_counts, &mut bytes, &counts).and_then(|()| decode_each(&bytes, &counts))
    }
}
