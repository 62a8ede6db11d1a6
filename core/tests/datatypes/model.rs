//! Type maps as the standard defines them: a plain list of entries, with nothing merged or skipped.

use ferrule_core::{Contents, Datatype, Distribution, Order, Predefined};

use crate::named;

#[derive(Clone, Default)]
pub(crate) struct TypeMap {
    pub(crate) entries: Vec<(isize, Predefined)>,
    /// The bounds of the types that it is made of, and whether each is a marker.
    lower: Vec<(isize, bool)>,
    upper: Vec<(isize, bool)>,
}

impl TypeMap {
    pub(crate) fn of(datatype: &Datatype) -> Self {
        let rows = |old: &Datatype, blocks: Vec<(isize, usize)>, in_extents: bool| {
            let old = Self::of(old);
            let unit = if in_extents { old.extent() } else { 1 };
            Self::join(blocks.into_iter().map(|(at, length)| (at * unit, length, old.clone())))
        };
        let strided = |count, length, stride| (0..count as isize).map(|i| (i * stride, length)).collect();
        let listed =
            |at: &[isize], lengths: &[usize]| at.iter().copied().zip(lengths.iter().copied().cycle()).collect();
        match datatype.contents() {
            Contents::Named(name) => Self::predefined(*name),
            Contents::Dup { old } => Self::of(old),
            Contents::Contiguous { count, old } => rows(old, vec![(0, *count)], true),
            Contents::Vector { count, length, stride, old } => rows(old, strided(*count, *length, *stride), true),
            Contents::Hvector { count, length, stride, old } => rows(old, strided(*count, *length, *stride), false),
            Contents::Indexed { lengths, displacements, old } => rows(old, listed(displacements, lengths), true),
            Contents::Hindexed { lengths, displacements, old } => rows(old, listed(displacements, lengths), false),
            Contents::IndexedBlock { length, displacements, old } => rows(old, listed(displacements, &[*length]), true),
            Contents::HindexedBlock { length, displacements, old } => {
                rows(old, listed(displacements, &[*length]), false)
            }
            Contents::Struct { lengths, displacements, types } => {
                Self::join((0..types.len()).map(|i| (displacements[i], lengths[i], Self::of(&types[i]))))
            }
            Contents::Resized { lb, extent, old } => Self::of(old).resized(*lb, *extent),
            Contents::Subarray { sizes, subsizes, starts, order, old } => {
                Self::array(sizes, *order, old, |d, i| (starts[d]..starts[d] + subsizes[d]).contains(&i))
            }
            Contents::Darray { rank, dimensions, order, old, .. } => {
                let sizes: Vec<_> = dimensions.iter().map(|dimension| dimension.size).collect();
                Self::array(&sizes, *order, old, |d, i| {
                    let (this, faster) = (dimensions[d], dimensions[d + 1..].iter().map(|it| it.processes));
                    let block = match this.distribution {
                        Distribution::Cyclic => this.block.unwrap_or(1),
                        _ => this.block.unwrap_or(this.size.div_ceil(this.processes)),
                    };
                    i / block % this.processes == rank / faster.product::<usize>() % this.processes
                })
            }
            Contents::F90Integer { range: 3 } => Self::predefined(Predefined::Integer2),
            Contents::F90Real { precision: Some(7), .. } => Self::predefined(Predefined::Real8),
            Contents::F90Complex { precision: None, .. } => Self::predefined(Predefined::Complex8),
            Contents::ValueIndex { value, index } => Self::pair(*value, *index),
            other => panic!("no model of {other:?}"),
        }
    }

    fn predefined(name: Predefined) -> Self {
        let (entries, size) = match name {
            Predefined::ShortInt => return Self::pair(Predefined::Short, Predefined::Int),
            Predefined::DoubleInt => return Self::pair(Predefined::Double, Predefined::Int),
            Predefined::Lb | Predefined::Ub => (vec![], 0),
            _ => (vec![(0, name)], named(name).size() as isize),
        };
        Self { entries, lower: vec![(0, name == Predefined::Lb)], upper: vec![(size, name == Predefined::Ub)] }
    }

    fn pair(value: Predefined, index: Predefined) -> Self {
        let second = named(value).size().next_multiple_of(named(index).size()) as isize;
        Self::join([(0, 1, Self::predefined(value)), (second, 1, Self::predefined(index))].into_iter())
    }

    fn array(sizes: &[usize], order: Order, old: &Datatype, has: impl Fn(usize, usize) -> bool) -> Self {
        let (old, total) = (Self::of(old), sizes.iter().product::<usize>());
        let included = |&element: &usize| {
            (0..sizes.len()).all(|d| {
                let faster = if order == Order::C { &sizes[d + 1..] } else { &sizes[..d] };
                has(d, element / faster.iter().product::<usize>() % sizes[d])
            })
        };
        let elements = (0..total).filter(included).map(|element| (element as isize * old.extent(), 1, old.clone()));
        Self::join(elements).resized(0, total as isize * old.extent())
    }

    fn resized(self, lb: isize, extent: isize) -> Self {
        Self { lower: vec![(lb, true)], upper: vec![(lb + extent, true)], ..self }
    }

    /// Blocks, each an offset, a length and a type.
    pub(crate) fn join(blocks: impl Iterator<Item = (isize, usize, Self)>) -> Self {
        let mut map = Self::default();
        for (offset, length, old) in blocks.filter(|(_, _, old)| !old.lower.is_empty()) {
            let (lb, ub) = (old.lb(), old.ub());
            for at in (0..length as isize).map(|i| offset + i * (ub.0 - lb.0)) {
                map.entries.extend(old.entries.iter().map(|&(place, name)| (at + place, name)));
                map.lower.push((at + lb.0, lb.1));
                map.upper.push((at + ub.0, ub.1));
            }
        }
        map
    }

    pub(crate) fn lb(&self) -> (isize, bool) {
        self.lower.iter().copied().min_by_key(|&(at, marker)| (!marker, at)).unwrap_or_default()
    }

    fn ub(&self) -> (isize, bool) {
        let (mut ub, marker) = self.upper.iter().copied().max_by_key(|&(at, marker)| (marker, at)).unwrap_or_default();
        let alignment = |name| if name == Predefined::Complex8 { 4 } else { named(name).size() as isize };
        let alignment = self.entries.iter().map(|entry| alignment(entry.1)).max().unwrap_or(1);
        while !marker && (ub - self.lb().0) % alignment != 0 {
            ub += 1;
        }
        (ub, marker)
    }

    pub(crate) fn extent(&self) -> isize {
        self.ub().0 - self.lb().0
    }

    /// The offset of each packed byte.
    pub(crate) fn bytes(&self) -> Vec<isize> {
        self.entries.iter().flat_map(|&(at, name)| at..at + named(name).size() as isize).collect()
    }
}
