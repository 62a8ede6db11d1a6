//! Datatypes, buffers and reductions, through the public interface.

mod examples;
mod model;
mod properties;
mod reductions;

use ferrule_core::{Buffer, Contents, Datatype, Predefined};

fn named(named: Predefined) -> Datatype {
    Datatype::predefined(named)
}

fn committed(contents: Contents) -> Datatype {
    let datatype = Datatype::new(contents).unwrap();
    datatype.commit();
    datatype
}

/// `count` elements whose base is `origin` bytes into `memory`.
fn buffer<T>(memory: &mut [T], origin: isize, count: usize, datatype: &Datatype) -> Buffer<'static> {
    let data = datatype.footprint(count).unwrap();
    assert!(data.is_empty() || origin + data.start >= 0 && origin + data.end <= size_of_val(memory) as isize);
    // SAFETY: the data is inside `memory`, which each test keeps for as long as the buffer.
    unsafe { Buffer::new(memory.as_mut_ptr().cast::<u8>().wrapping_offset(origin), count, datatype) }.unwrap()
}
