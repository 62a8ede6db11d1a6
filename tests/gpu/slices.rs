//! A Rust program with its values in GPU memory. It loads the driver only after MPI has started.

use ferrule_mpi::{Class, DeviceSlice, Layout, Op, Operation, Result};
use libloading::Library;

const LEN: usize = 300_000;

/// Calls a function of the driver whose arguments are all words or less.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        // SAFETY: the signature is the driver's, and each pointer is to as much memory as the call takes.
        let code = unsafe { $driver.get::<unsafe extern "C" fn($($type),*) -> i32>(stringify!($name).as_bytes()).unwrap()($($argument),*) };
        assert_eq!(code, 0, stringify!($name));
    }};
}

fn main() -> Result<()> {
    ferrule_mpi::launch(2, |mpi| {
        let (world, me) = (mpi.world(), mpi.world().rank());
        // SAFETY: the driver may be loaded at any time.
        let driver = std::mem::ManuallyDrop::new(unsafe { Library::new("libcuda.so.1") }.unwrap());
        let (mut context, mut start) = (0, std::ptr::null_mut());
        let mut values: Vec<u64> = (0..LEN as u64).map(|index| index << me).collect();
        call!(driver, cuInit(0 => u32));
        call!(driver, cuDevicePrimaryCtxRetain(&raw mut context => *mut usize, 0 => i32));
        call!(driver, cuCtxSetCurrent(context => usize));
        call!(driver, cuMemAlloc_v2(&raw mut start => *mut *mut u64, 8 * LEN => usize));
        call!(driver, cuMemcpyHtoD_v2(start => *mut u64, values.as_ptr() => *const u64, 8 * LEN => usize));
        call!(driver, cuCtxSynchronize());

        // SAFETY: the memory is never freed, and nothing else uses it during the operations.
        let [too_long, slice] = [1 << 30, LEN].map(|len| unsafe { DeviceSlice::from_raw_parts(start, len) });
        assert_eq!(too_long.unwrap_err().class(), Class::Buffer);
        let mut slice = slice?;
        world.run(Operation::all_reduce_in_place(&mut slice, &Op::SUM))?;
        let (left, right) = (
            Layout::subarray(&[LEN / 3, 3], &[LEN / 3, 1], &[0, 0])?,
            Layout::subarray(&[LEN / 3, 3], &[LEN / 3, 1], &[0, 2])?,
        );
        match me {
            0 => world.send(&slice.view(&left)?, 1, 0)?,
            _ => _ = world.receive(&mut slice.view(&right)?, 0, 0)?,
        }
        assert_eq!(slice.view(&Layout::indexed(&[LEN])?).unwrap_err().class(), Class::Buffer);

        call!(driver, cuMemcpyDtoH_v2(values.as_mut_ptr() => *mut u64, start => *mut u64, 8 * LEN => usize));
        let expected = (0..LEN as u64).map(|index| 3 * if me == 1 && index % 3 == 2 { index - 2 } else { index });
        assert!(values.into_iter().eq(expected));
        println!("rank {me} has the right values");
        Ok(())
    })
}
