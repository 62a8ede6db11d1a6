//! The program's data: an address, with counts and datatypes.

use ferrule_core::{Datatype, Located, Reduction, calls, ensure, error};

use super::{Count, Decode, Integer, Integers, Name, Raw, Variables, resolve};
use crate::abi::mpi;
use crate::failure::Result;
use crate::handle::{Handle, Object, RawHandle};

/// Checked data. The compiler knows no lifetime for a C program's memory, so rule 2 of the crate stands in for one.
pub(crate) type Buffer = ferrule_core::Buffer<'static>;
/// Checked data for each rank.
pub(crate) type Blocks = ferrule_core::Blocks<'static>;

/// An address, a count and a datatype that have not been checked yet.
#[derive(Clone, Copy)]
pub(crate) struct Data {
    address: *mut u8,
    count: Count,
    datatype: RawHandle,
    /// The name of the address. Those of the count and the datatype are `steps` and one more after it.
    name: Name,
    steps: u8,
}

impl Data {
    /// Data whose parameters are not side by side. The `names` are those of all three.
    #[inline(always)]
    pub(crate) fn of(address: Raw<*mut u8>, count: i64, datatype: RawHandle, names: &'static str) -> Self {
        Self { address: address.0, count: Count(count), datatype, name: names.into(), steps: 1 }
    }

    /// The same data, with another count that the standard gives it.
    pub(crate) fn with_count(self, count: usize) -> Self {
        Self { count: Count(count as i64), ..self }
    }

    /// Whether it needs no look but that at its datatype.
    #[inline(always)]
    fn is_ordinary(self) -> bool {
        is_ordinary_address(self.address) && self.count.0 >= 0 && !calls::is_on()
    }

    #[inline(always)]
    fn checked_datatype(self) -> Result<Handle<Datatype>> {
        let is_ordinary = self.is_ordinary();
        match Datatype::slab().get(self.datatype) {
            Some(datatype) if is_ordinary => Ok(datatype),
            _ => check_slowly(self.address, self.count, self.datatype, self.name, self.steps),
        }
    }

    #[inline(always)]
    fn located(self) -> Result<Located<'static>> {
        Ok(Located::new(self.address, self.count.0 as usize, self.checked_datatype()?)?)
    }

    #[inline(always)]
    pub(crate) fn checked(self) -> Result<Buffer> {
        // SAFETY: the standard has the program give so many elements there (rule 2 of the crate).
        Ok(unsafe { self.located()?.lend() })
    }

    /// Checks the data, and gives `times` as much: that and what follows it.
    #[inline(always)]
    pub(crate) fn checked_times(self, times: usize) -> Result<Buffer> {
        let (datatype, each) = (self.checked_datatype()?, self.count.0 as usize);
        let count =
            each.checked_mul(times).ok_or_else(|| error!(Count, "{times} times {each} elements do not fit 63 bits"))?;
        if calls::is_on() {
            calls::count(count.saturating_sub(each).saturating_mul(datatype.size()));
        }
        // SAFETY: the standard has the program give so many blocks, back to back (rule 2 of the crate).
        Ok(unsafe { Buffer::new(self.address, count, datatype) }?)
    }

    #[inline]
    fn is_in_place(self) -> bool {
        mpi::IN_PLACE.is_at(self.address)
    }

    /// The data, or none for `MPI_IN_PLACE`.
    #[inline(always)]
    pub(crate) fn or_in_place(self) -> Result<Option<Buffer>> {
        if self.is_in_place() { Ok(None) } else { self.checked().map(Some) }
    }
}

/// Null, and `MPI_IN_PLACE` and `MPI_BUFFER_AUTOMATIC` in every ABI, are from -2 to 4.
#[inline(always)]
pub(crate) fn is_ordinary_address(address: *mut u8) -> bool {
    address.addr().wrapping_add(2) > 6
}

/// The datatype of data that is out of the ordinary, unless something is wrong. It takes and gives only registers.
#[cold]
fn check_slowly(
    address: *mut u8,
    count: Count,
    datatype: RawHandle,
    name: Name,
    steps: u8,
) -> Result<Handle<Datatype>> {
    let count = count.checked(name.after(steps))?;
    let datatype = if count == 0 && datatype.is(mpi::DATATYPE_NULL) { mpi::BYTE.into() } else { datatype };
    let datatype = resolve::<Datatype>(datatype, name.after(steps + 1))?;
    if count > 0 && datatype.size() > 0 {
        name.refuse_sentinel(address)?;
        // From `MPI_BOTTOM`, a datatype's displacements are addresses.
        ensure!(!address.is_null() || datatype.true_lb() != 0, Buffer, "{name} is a null pointer");
    }
    if calls::is_on() {
        calls::count(count.saturating_mul(datatype.size()));
    }
    Ok(datatype)
}

type RawData = (*mut u8, Count, RawHandle);

impl Decode<RawData> for Data {
    #[inline(always)]
    unsafe fn decode((address, count, datatype): RawData, name: Name) -> Result<Self> {
        Ok(Self { address, count, datatype, name, steps: 1 })
    }
}

impl Decode<RawData> for Buffer {
    #[inline(always)]
    unsafe fn decode(raw: RawData, name: Name) -> Result<Self> {
        // SAFETY: the parts of an argument come from the program as the whole does (rule 1 of the crate).
        unsafe { Data::decode(raw, name) }?.checked()
    }
}

/// A count and a datatype, for memory that is elsewhere.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) count: usize,
    pub(crate) datatype: &'static Datatype,
}

impl Shape {
    #[inline(always)]
    pub(crate) fn one(datatype: RawHandle) -> Result<Self> {
        Ok(Self { count: 1, datatype: resolve::<Datatype>(datatype, "datatype".into())? })
    }
}

impl Decode<(Count, RawHandle)> for Shape {
    #[inline(always)]
    unsafe fn decode((count, datatype): (Count, RawHandle), name: Name) -> Result<Self> {
        Ok(Self { count: count.checked(name)?, datatype: resolve::<Datatype>(datatype, name.after(1))? })
    }
}

/// The two sides of a reduction, and its operation.
#[derive(Clone, Copy)]
pub(crate) struct Operands {
    pub(crate) send: Data,
    pub(crate) recv: Data,
    pub(crate) datatype: RawHandle,
    pub(crate) op: RawHandle,
}

impl Decode<(*mut u8, *mut u8, Count, RawHandle, RawHandle)> for Operands {
    #[inline(always)]
    unsafe fn decode(
        (send, recv, count, datatype, op): (*mut u8, *mut u8, Count, RawHandle, RawHandle),
        name: Name,
    ) -> Result<Self> {
        let send = Data { address: send, count, datatype, name, steps: 2 };
        Ok(Self { send, recv: Data { address: recv, name: name.after(1), steps: 1, ..send }, datatype, op })
    }
}

/// Operands with a count for each rank.
impl<I: Integer> Decode<(*mut u8, *mut u8, *mut I, RawHandle, RawHandle)> for (Operands, Integers) {
    unsafe fn decode(
        (send, recv, counts, datatype, op): (*mut u8, *mut u8, *mut I, RawHandle, RawHandle),
        name: Name,
    ) -> Result<Self> {
        // SAFETY: the parts of an argument come from the program as the whole does (rule 1 of the crate).
        let operands = unsafe { Operands::decode((send, recv, Count(0), datatype, op), name) }?;
        Ok((operands, Integers::new(counts, name.after(2))))
    }
}

impl Operands {
    /// Checks both sides and the operation.
    #[inline(always)]
    pub(crate) fn checked(self) -> Result<Reduction<'static>> {
        let send = if self.send.is_in_place() { None } else { Some(self.send.located()?) };
        let (recv, op) = (self.recv.located()?, self.op()?);
        // SAFETY: the standard has the program give so many elements at each (rule 2 of the crate).
        Ok(unsafe {
            Reduction {
                send: send.map(
                    #[inline(always)]
                    |send| send.lend(),
                ),
                recv: recv.lend(),
                op,
            }
        })
    }

    /// The count that both sides were given.
    pub(crate) fn count(self) -> Result<usize> {
        self.recv.count.checked(self.recv.name.after(1))
    }
}

/// A block of data for each rank, not checked yet: as the plain, the `v` or the `w` form of a collective has them.
pub(crate) struct Parts {
    data: Data,
    /// The counts and the displacements.
    places: Option<(Integers, Integers)>,
    datatypes: Option<*mut RawHandle>,
}

impl Parts {
    /// The blocks of `ranks` ranks.
    pub(crate) fn checked(&self, ranks: usize) -> Result<Blocks> {
        let Self { data, places, datatypes } = *self;
        let Some((counts, displacements)) = places else {
            return Ok(Blocks::Regular { all: data.checked_times(ranks)?, count: data.count.0 as usize });
        };
        let (counts, displacements) = (counts.with_length(ranks)?, displacements.with_length(ranks)?);
        let datatypes =
            datatypes.map(|first| Variables::<Datatype>::new(first, ranks, data.name.after(3))).transpose()?;
        let (mut blocks, common) = (
            Vec::with_capacity(ranks),
            Datatype::slab().get(data.datatype).filter(|_| data.is_ordinary() && datatypes.is_none()),
        );
        for rank in 0..ranks {
            let count = Count(counts.get(rank)).checked(counts.name())?;
            let (data, displacement) = (data.with_count(count), displacements.get(rank) as isize);
            let block = if let Some(datatypes) = &datatypes {
                let address =
                    if data.is_in_place() { data.address } else { data.address.wrapping_offset(displacement) };
                Data { address, datatype: datatypes.at(rank).raw(), ..data }.located()?
            } else {
                let datatype = common.map_or_else(|| data.checked_datatype(), Ok)?;
                Located::new(
                    data.address.wrapping_offset(displacement.wrapping_mul(datatype.extent())),
                    count,
                    datatype,
                )?
            };
            // SAFETY: the standard has the program give a block there (rule 2 of the crate). Unlike `push`, this
            // makes the buffer in its place.
            blocks.extend(std::iter::once(block).map(|block| unsafe { block.lend() }));
        }
        Ok(Blocks::Irregular(blocks))
    }

    /// The blocks, or none for `MPI_IN_PLACE`.
    pub(crate) fn or_in_place(&self, ranks: usize) -> Result<Option<Blocks>> {
        if self.data.is_in_place() { Ok(None) } else { self.checked(ranks).map(Some) }
    }

    /// What stands for the blocks at a rank where they do not count.
    pub(crate) fn ignored(&self) -> Blocks {
        if self.places.is_some() {
            Blocks::Irregular(Vec::new())
        } else {
            Blocks::Regular { all: Buffer::empty(), count: 0 }
        }
    }
}

impl Decode<RawData> for Parts {
    #[inline]
    unsafe fn decode(raw: RawData, name: Name) -> Result<Self> {
        // SAFETY: the parts of an argument come from the program as the whole does (rule 1 of the crate).
        Ok(Self { data: unsafe { Data::decode(raw, name) }?, places: None, datatypes: None })
    }
}

impl<I: Integer, J: Integer> Decode<(*mut u8, *mut I, *mut J, RawHandle)> for Parts {
    unsafe fn decode(
        (address, counts, displacements, datatype): (*mut u8, *mut I, *mut J, RawHandle),
        name: Name,
    ) -> Result<Self> {
        let places = Some((Integers::new(counts, name.after(1)), Integers::new(displacements, name.after(2))));
        Ok(Self { data: Data { address, count: Count(0), datatype, name, steps: 2 }, places, datatypes: None })
    }
}

impl<I: Integer, J: Integer> Decode<(*mut u8, *mut I, *mut J, *mut RawHandle)> for Parts {
    unsafe fn decode(
        (address, counts, displacements, datatypes): (*mut u8, *mut I, *mut J, *mut RawHandle),
        name: Name,
    ) -> Result<Self> {
        // SAFETY: the parts of an argument come from the program as the whole does (rule 1 of the crate).
        let parts = unsafe { Self::decode((address, counts, displacements, RawHandle(0)), name) }?;
        Ok(Self { datatypes: Some(datatypes), ..parts })
    }
}
