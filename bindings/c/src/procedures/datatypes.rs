//! Making, measuring and freeing datatypes.

use std::sync::Mutex;

use ferrule_core::{Contents, Datatype, Distributed, Distribution, Order, Predefined, TypeClass, error};

use crate::abi::{Constant, mpi};
use crate::arguments::{Output, Raw, Variable, Variables};
use crate::failure::Result;
use crate::handle::{Handle, RawHandle, lock, object};

object!(Datatype, 3, DATATYPE_NULL, Type, "datatype";
    fn predefined(handle: RawHandle) -> Option<Self> {
        let is_it = |named: &&Predefined| mpi::datatype(named.name()).is_some_and(|constant| handle.is(constant));
        let pairs = [(mpi::TWO_COMPLEX, Predefined::Complex), (mpi::TWO_DOUBLE_COMPLEX, Predefined::DoubleComplex)];
        match Constant::select(handle.0, pairs) {
            Some(part) => Self::new(Contents::Contiguous { count: 2, old: Self::predefined(part) }).ok().inspect(Self::commit),
            None => Predefined::ALL.iter().find(is_it).map(|&named| Self::predefined(named)),
        }
    }
);

pub(super) const ORDERS: [(Constant, Order); 2] = [(mpi::ORDER_C, Order::C), (mpi::ORDER_FORTRAN, Order::Fortran)];
pub(super) const DISTRIBUTIONS: [(Constant, Distribution); 3] = [
    (mpi::DISTRIBUTE_BLOCK, Distribution::Block),
    (mpi::DISTRIBUTE_CYCLIC, Distribution::Cyclic),
    (mpi::DISTRIBUTE_NONE, Distribution::None),
];

/// The predefined types that have no name, by the arguments that made them. Each has one handle for ever.
static UNNAMED: Mutex<Vec<(Recipe, RawHandle)>> = Mutex::new(Vec::new());

type Recipe = (std::mem::Discriminant<Contents>, [Option<i32>; 2]);

fn recipe(datatype: &Datatype) -> Option<Recipe> {
    let arguments = match *datatype.contents() {
        Contents::F90Real { precision, range } | Contents::F90Complex { precision, range } => [precision, range],
        Contents::F90Integer { range } => [None, Some(range)],
        _ => return None,
    };
    Some((std::mem::discriminant(datatype.contents()), arguments))
}

impl Variable<Datatype> {
    /// Gives the program `datatype`: its own handle if it is predefined, and otherwise a new one.
    pub(crate) fn export(self, datatype: Datatype) -> Result<()> {
        if let Some(named) = datatype.named() {
            self.set_raw(mpi::datatype(named.name()).unwrap_or(mpi::DATATYPE_NULL));
        } else if let Some(recipe) = recipe(&datatype) {
            let mut unnamed = lock(&UNNAMED);
            match unnamed.iter().find(|(other, _)| *other == recipe) {
                Some(&(_, handle)) => self.set_raw(handle),
                None => unnamed.push((recipe, self.create(datatype)?.raw())),
            }
        } else {
            self.set(datatype)?;
        }
        Ok(())
    }

    fn construct(self, contents: Contents, large: bool) -> Result<()> {
        self.export(if large { Datatype::new_large_count(contents) } else { Datatype::new(contents) }?)
    }
}

type New = Variable<Datatype>;

pub(crate) fn type_contiguous(count: usize, old: &Datatype, new: New, large: bool) -> Result<()> {
    new.construct(Contents::Contiguous { count, old: old.clone() }, large)
}

pub(crate) fn type_vector(
    count: usize,
    length: usize,
    stride: isize,
    old: &Datatype,
    new: New,
    large: bool,
) -> Result<()> {
    new.construct(Contents::Vector { count, length, stride, old: old.clone() }, large)
}

pub(crate) fn type_create_hvector(
    count: usize,
    length: usize,
    stride: isize,
    old: &Datatype,
    new: New,
    large: bool,
) -> Result<()> {
    new.construct(Contents::Hvector { count, length, stride, old: old.clone() }, large)
}

pub(crate) fn type_indexed(
    lengths: Vec<usize>,
    displacements: Vec<isize>,
    old: &Datatype,
    new: New,
    large: bool,
) -> Result<()> {
    new.construct(Contents::Indexed { lengths, displacements, old: old.clone() }, large)
}

pub(crate) fn type_create_hindexed(
    lengths: Vec<usize>,
    displacements: Vec<isize>,
    old: &Datatype,
    new: New,
    large: bool,
) -> Result<()> {
    new.construct(Contents::Hindexed { lengths, displacements, old: old.clone() }, large)
}

pub(crate) fn type_create_indexed_block(
    length: usize,
    displacements: Vec<isize>,
    old: &Datatype,
    new: New,
    large: bool,
) -> Result<()> {
    new.construct(Contents::IndexedBlock { length, displacements, old: old.clone() }, large)
}

pub(crate) fn type_create_hindexed_block(
    length: usize,
    displacements: Vec<isize>,
    old: &Datatype,
    new: New,
    large: bool,
) -> Result<()> {
    new.construct(Contents::HindexedBlock { length, displacements, old: old.clone() }, large)
}

pub(crate) fn type_create_struct(
    lengths: Vec<usize>,
    displacements: Vec<isize>,
    types: Variables<Datatype>,
    new: New,
    large: bool,
) -> Result<()> {
    new.construct(Contents::Struct { lengths, displacements, types: types.read()? }, large)
}

fn order(order: i32) -> Result<Order> {
    let unknown = || error!(Arg, "order is {order}, neither MPI_ORDER_C nor MPI_ORDER_FORTRAN");
    Ok(Constant::select(order, ORDERS).ok_or_else(unknown)?)
}

pub(crate) fn type_create_subarray(
    sizes: Vec<usize>,
    subsizes: Vec<usize>,
    starts: Vec<usize>,
    storage: i32,
    old: &Datatype,
    new: New,
    large: bool,
) -> Result<()> {
    new.construct(Contents::Subarray { sizes, subsizes, starts, order: order(storage)?, old: old.clone() }, large)
}

pub(crate) fn type_create_darray(
    size: usize,
    rank: usize,
    sizes: Vec<usize>,
    distributions: Vec<i32>,
    blocks: Vec<i32>,
    grid: Vec<usize>,
    storage: i32,
    old: &Datatype,
    new: New,
    large: bool,
) -> Result<()> {
    let dimension = |i: usize| {
        let distribution = Constant::select(distributions[i], DISTRIBUTIONS)
            .ok_or_else(|| error!(Arg, "array_of_distribs[{i}] is {}, which is no distribution", distributions[i]))?;
        let block = match usize::try_from(blocks[i]) {
            _ if blocks[i] == mpi::DISTRIBUTE_DFLT_DARG.get() => None,
            Ok(block) => Some(block),
            Err(_) if distribution == Distribution::None => None,
            Err(_) => return Err(error!(Arg, "array_of_dargs[{i}] is {}", blocks[i]).into()),
        };
        Ok(Distributed { size: sizes[i], distribution, block, processes: grid[i] })
    };
    let dimensions = (0..sizes.len()).map(dimension).collect::<Result<_>>()?;
    new.construct(Contents::Darray { size, rank, dimensions, order: order(storage)?, old: old.clone() }, large)
}

pub(crate) fn type_create_resized(old: &Datatype, lb: isize, extent: isize, new: New, large: bool) -> Result<()> {
    new.construct(Contents::Resized { lb, extent, old: old.clone() }, large)
}

fn defined(value: i32) -> Option<i32> {
    (value != mpi::UNDEFINED.get()).then_some(value)
}

pub(crate) fn type_create_f90_real(precision: i32, range: i32, new: New) -> Result<()> {
    new.construct(Contents::F90Real { precision: defined(precision), range: defined(range) }, false)
}

pub(crate) fn type_create_f90_complex(precision: i32, range: i32, new: New) -> Result<()> {
    new.construct(Contents::F90Complex { precision: defined(precision), range: defined(range) }, false)
}

pub(crate) fn type_create_f90_integer(range: i32, new: New) -> Result<()> {
    new.construct(Contents::F90Integer { range }, false)
}

/// A pair that has no name gets the null type, as the standard allows: mpi4py cannot decode an unnamed one.
pub(crate) fn type_get_value_index(value: &Datatype, index: &Datatype, pair: New) -> Result<()> {
    let named = value.named().zip(index.named()).and_then(|(value, index)| Predefined::pair(value, index));
    pair.set_null();
    named.map_or(Ok(()), |named| pair.export(Datatype::predefined(named)))
}

pub(crate) fn type_match_size(class: i32, size: usize, datatype: New) -> Result<()> {
    let classes = [
        (mpi::TYPECLASS_INTEGER, TypeClass::Integer),
        (mpi::TYPECLASS_REAL, TypeClass::Real),
        (mpi::TYPECLASS_COMPLEX, TypeClass::Complex),
    ];
    let class = Constant::select(class, classes).ok_or_else(|| error!(Arg, "typeclass is {class}, which is none"))?;
    datatype.export(Datatype::predefined(Predefined::match_size(class, size)?))
}

pub(crate) fn type_dup(old: Handle<Datatype>, new: New) -> Result<()> {
    new.set_null();
    let datatype = Datatype::new(Contents::Dup { old: Datatype::clone(old) })?;
    let attributes = old.copy_attributes()?;
    new.create(datatype)?.notes().attributes = attributes;
    Ok(())
}

pub(crate) fn type_commit(datatype: Variable<Datatype>) -> Result<()> {
    datatype.get().map(|datatype| datatype.commit())
}

pub(crate) fn type_free(datatype: Variable<Datatype>) -> Result<()> {
    if recipe(datatype.get()?).is_some() {
        return Err(error!(Type, "the datatype is predefined, though it has no name, and cannot be freed").into());
    }
    datatype.free().map(drop)
}

pub(crate) fn type_size(datatype: &Datatype, size: Output) -> Result<()> {
    size.set(datatype.size());
    Ok(())
}

pub(crate) fn type_get_extent(datatype: &Datatype, lb: Output, extent: Output) -> Result<()> {
    type_lb(datatype, lb).and_then(|()| type_extent(datatype, extent))
}

pub(crate) fn type_get_true_extent(datatype: &Datatype, lb: Output, extent: Output) -> Result<()> {
    lb.set(datatype.true_lb());
    extent.set_exactly(datatype.true_extent())
}

pub(crate) fn type_extent(datatype: &Datatype, extent: Output) -> Result<()> {
    extent.set_exactly(datatype.extent())
}

pub(crate) fn type_lb(datatype: &Datatype, lb: Output) -> Result<()> {
    lb.set_exactly(datatype.lb())
}

pub(crate) fn type_ub(datatype: &Datatype, ub: Output) -> Result<()> {
    ub.set_exactly(datatype.lb() + datatype.extent())
}

pub(crate) fn get_address(location: Raw<*mut u8>, address: Output) -> Result<()> {
    address.set_exactly(location.0.expose_provenance())
}

pub(crate) fn aint_add(base: i64, displacement: i64) -> i64 {
    base.wrapping_add(displacement)
}

pub(crate) fn aint_diff(first: i64, second: i64) -> i64 {
    first.wrapping_sub(second)
}
