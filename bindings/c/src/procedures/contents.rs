//! Decoding a datatype into the arguments of its constructor.

use ferrule_core::{Contents, Datatype, Distributed, ensure};

use super::datatypes::{DISTRIBUTIONS, ORDERS};
use crate::abi::{Constant, mpi};
use crate::arguments::{Output, Outputs, ToInteger, Variables};
use crate::failure::Result;

/// A constructor's arguments, sorted into the arrays that the standard puts them in.
#[derive(Default)]
struct Arguments {
    large: bool,
    integers: Vec<i64>,
    addresses: Vec<i64>,
    large_counts: Vec<i64>,
    types: Vec<Datatype>,
}

impl Arguments {
    fn integers<T: ToInteger + Copy>(&mut self, values: &[T]) -> &mut Self {
        self.integers.extend(values.iter().map(|value| value.to_integer()));
        self
    }

    fn counts<T: ToInteger + Copy>(&mut self, values: &[T]) -> &mut Self {
        let array = if self.large { &mut self.large_counts } else { &mut self.integers };
        array.extend(values.iter().map(|value| value.to_integer()));
        self
    }

    fn addresses(&mut self, values: &[isize]) -> &mut Self {
        let array = if self.large { &mut self.large_counts } else { &mut self.addresses };
        array.extend(values.iter().map(|value| value.to_integer()));
        self
    }

    fn push(&mut self, contents: &Contents) -> Constant {
        use Contents as C;
        let (_, combiner) = match contents {
            C::Named(_) => (self, mpi::COMBINER_NAMED),
            C::Dup { .. } => (self, mpi::COMBINER_DUP),
            C::Contiguous { count, .. } => (self.counts(&[*count]), mpi::COMBINER_CONTIGUOUS),
            C::Vector { count, length, stride, .. } => {
                (self.counts(&[*count, *length]).counts(&[*stride]), mpi::COMBINER_VECTOR)
            }
            C::Hvector { count, length, stride, .. } => {
                (self.counts(&[*count, *length]).addresses(&[*stride]), mpi::COMBINER_HVECTOR)
            }
            C::Indexed { lengths, displacements, .. } => {
                (self.counts(&[lengths.len()]).counts(lengths).counts(displacements), mpi::COMBINER_INDEXED)
            }
            C::Hindexed { lengths, displacements, .. } => {
                (self.counts(&[lengths.len()]).counts(lengths).addresses(displacements), mpi::COMBINER_HINDEXED)
            }
            C::IndexedBlock { length, displacements, .. } => {
                (self.counts(&[displacements.len(), *length]).counts(displacements), mpi::COMBINER_INDEXED_BLOCK)
            }
            C::HindexedBlock { length, displacements, .. } => {
                (self.counts(&[displacements.len(), *length]).addresses(displacements), mpi::COMBINER_HINDEXED_BLOCK)
            }
            C::Struct { lengths, displacements, .. } => {
                (self.counts(&[lengths.len()]).counts(lengths).addresses(displacements), mpi::COMBINER_STRUCT)
            }
            C::Subarray { sizes, subsizes, starts, order, .. } => {
                self.integers(&[sizes.len()]).counts(sizes).counts(subsizes).counts(starts);
                (self.integers(&[constant_for(order, &ORDERS)]), mpi::COMBINER_SUBARRAY)
            }
            C::Darray { size, rank, dimensions, order, .. } => {
                let each = |field: &dyn Fn(&Distributed) -> i64| dimensions.iter().map(field).collect::<Vec<_>>();
                self.integers(&[*size, *rank, dimensions.len()])
                    .counts(&each(&|it| it.size.to_integer()))
                    .integers(&each(&|it| constant_for(&it.distribution, &DISTRIBUTIONS).to_integer()))
                    .integers(&each(&|it| it.block.map_or(mpi::DISTRIBUTE_DFLT_DARG.to_integer(), usize::to_integer)))
                    .integers(&each(&|it| it.processes.to_integer()));
                (self.integers(&[constant_for(order, &ORDERS)]), mpi::COMBINER_DARRAY)
            }
            C::Resized { lb, extent, .. } => (self.addresses(&[*lb, *extent]), mpi::COMBINER_RESIZED),
            C::F90Real { precision, range } => (self.integers(&[*precision, *range]), mpi::COMBINER_F90_REAL),
            C::F90Complex { precision, range } => (self.integers(&[*precision, *range]), mpi::COMBINER_F90_COMPLEX),
            C::F90Integer { range } => (self.integers(&[*range]), mpi::COMBINER_F90_INTEGER),
            C::ValueIndex { value, index } => {
                self.types = [*value, *index].map(Datatype::predefined).into();
                (self, mpi::COMBINER_VALUE_INDEX)
            }
        };
        combiner
    }
}

fn constant_for<T: PartialEq>(value: &T, meanings: &[(Constant, T)]) -> Option<Constant> {
    meanings.iter().find(|(_, meaning)| meaning == value).map(|&(constant, _)| constant)
}

/// The combiner and the arguments of `datatype`, for a call that is `large` or not.
fn decode(datatype: &Datatype, large: bool) -> Result<(Constant, Arguments)> {
    ensure!(
        large || !datatype.is_large_count(),
        Type,
        "a _c constructor made the datatype, so use this call's _c form"
    );
    let types = datatype.contents().types().to_vec();
    let mut arguments = Arguments { large: datatype.is_large_count(), types, ..Arguments::default() };
    Ok((arguments.push(datatype.contents()), arguments))
}

pub(crate) fn type_get_envelope(
    datatype: &Datatype,
    integers: Output,
    addresses: Output,
    large_counts: Option<Output>,
    datatypes: Output,
    combiner: Output,
    large: bool,
) -> Result<()> {
    let (constructor, arguments) = decode(datatype, large)?;
    combiner.set(constructor);
    if let Some(large_counts) = large_counts {
        large_counts.set(arguments.large_counts.len());
    }
    integers.set_exactly(arguments.integers.len())?;
    addresses.set_exactly(arguments.addresses.len())?;
    datatypes.set_exactly(arguments.types.len())
}

pub(crate) fn type_get_contents(
    datatype: &Datatype,
    integers: Outputs,
    addresses: Outputs,
    large_counts: Outputs,
    datatypes: Variables<Datatype>,
    large: bool,
) -> Result<()> {
    ensure!(datatype.named().is_none(), Type, "{datatype} is predefined, and has no contents");
    let (_, arguments) = decode(datatype, large)?;
    let (room, needed) = (datatypes.len(), arguments.types.len());
    ensure!(room >= needed, Arg, "array_of_datatypes has room for {room} values, but there are {needed}");
    integers.set(arguments.integers)?;
    addresses.set(arguments.addresses)?;
    large_counts.set(arguments.large_counts)?;
    datatypes.iter().zip(arguments.types).try_for_each(|(variable, datatype)| variable.export(datatype))
}
