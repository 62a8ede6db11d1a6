//! What can be sent, and how it is combined and stored.

use std::sync::Arc;

use ferrule_mpi::{Class, Data, Layout, Op, OpenOptions, Operation, Representation, Result, launch};
use half::{bf16, f16};
use ndarray::{Array, array, s};
use num_complex::Complex;

#[derive(Clone, Copy, Debug, Default, PartialEq, Data)]
struct Flagged {
    number: u8,
    flags: [(bool,); 2],
}

/// The bytes of some `bool`s, which the compiler must not assume to be valid.
fn bytes(flags: &[bool]) -> Vec<u8> {
    // SAFETY: each is one initialised byte.
    flags.iter().map(|flag| unsafe { std::ptr::from_ref(flag).cast::<u8>().read_volatile() }).collect()
}

#[test]
fn any_byte_arrives_as_a_valid_bool_by_every_way() -> Result<()> {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/bools");
    launch(2, |mpi| {
        let (world, wild) = (mpi.world(), [0u8, 7, 255]);
        if world.rank() == 0 {
            (0..7).try_for_each(|_| world.send(&wild, 1, 0))?;
            world.send(&wild.repeat(5000), 1, 0)?;
            world.broadcast(&mut wild.clone(), 0)?;
            let mut send = world.partitioned_send(wild.into(), 1, 1, 0)?;
            send.start().map(drop).and(send.wait())?;
            let mut window = world.window::<u8>(3)?;
            window.with_local(|values| values.copy_from_slice(&wild))?;
            window.fence(|epoch| epoch.put(&wild, 1, 0))?;
            return mpi.alone().open(path, OpenOptions::Create)?.write_at(&wild, 0).and(world.barrier());
        }
        let mut rooms = [[false; 3]; 12];
        world.receive(&mut rooms[0], 0, 0)?;
        world.receive(&mut Layout::strided(3, 1, 1)?.view_mut(&mut rooms[1])?, 0, 0)?;
        world.scope(|scope| scope.receive(&mut rooms[2], 0, 0).map(std::mem::forget))?;
        rooms[3] = world.start(Operation::receive([false; 3], 0, 0))?.wait()?.received;
        rooms[4].copy_from_slice(&world.start_receive_vec(0, 0)?.wait()?.received);
        let mut persistent = world.persistent_receive(vec![false; 3], 0, 0)?;
        persistent.start().and(persistent.wait())?;
        rooms[5].copy_from_slice(persistent.received()?);
        world.send_receive(&[0u8; 0], None, &mut rooms[6], 0, 0)?;
        for Flagged { number, flags } in world.receive_vec(0, 0)?.0 {
            assert_eq!((number, bytes(&flags.map(|(flag,)| flag))), (0, vec![1, 1]));
        }
        world.broadcast(&mut rooms[7], 0)?;
        let mut receive = world.partitioned_receive(vec![false; 3], 1, 0, 0)?;
        rooms[8].copy_from_slice(receive.start().and(receive.wait())?);
        let mut window = world.window::<bool>(3)?;
        window.fence(|epoch| epoch.get(&mut rooms[9], 0, 0))?;
        window.with_local(|values| rooms[10].copy_from_slice(values))?;
        world.barrier()?;
        mpi.alone().open(path, OpenOptions::Read)?.read_at(&mut rooms[11], 0)?;
        assert_eq!(rooms.each_ref().map(|room| bytes(room)), [[0, 1, 1]; 12]);
        Ok(())
    })
}

#[test]
fn wide_narrow_and_complex_numbers_are_reduced() -> Result<()> {
    launch(2, |mpi| {
        let (world, me) = (mpi.world(), mpi.world().rank());
        let wide = [u128::from(u64::MAX), u128::MAX - (1 << 100)][me];
        assert_eq!(world.all_reduce_one(wide, &Op::MAX)?, u128::MAX - (1 << 100));
        assert_eq!(world.all_reduce_one(u128::from(u64::MAX), &Op::SUM)?, (1 << 65) - 2);
        assert_eq!(world.all_reduce_one(f16::from_f32(1.25), &Op::SUM)?.to_f32(), 2.5);
        assert_eq!(world.all_reduce_one(bf16::from_f32([1.5, -3.0][me]), &Op::PRODUCT)?.to_f32(), -4.5);
        assert_eq!(world.all_reduce_one(bf16::from_f32([-1.5, -3.0][me]), &Op::MAX)?.to_f32(), -1.5);
        assert_eq!(world.all_reduce_one(Complex::new(0.0, 2.0), &Op::PRODUCT)?, Complex::new(-4.0, 0.0));
        assert_eq!([Op::AND, Op::OR].map(|op| world.all_reduce_one(me == 0, &op)), [Ok(false), Ok(true)]);

        let (shared, mut boxed): (Arc<[_]>, Box<[_]>) = ([(me as u8, 0.5, wide)].into(), [(9, 0.0, 0)].into());
        world.send_receive(&shared, me, &mut boxed, me, 0)?;
        assert_eq!(*boxed, *shared);
        Ok(())
    })
}

#[test]
fn maxloc_keeps_a_pair_whole_and_max_does_not() -> Result<()> {
    #[derive(Clone, Copy, Debug, PartialEq, Data)]
    struct Best {
        score: u8,
        rank: usize,
    }
    launch(4, |mpi| {
        let (world, me) = (mpi.world(), mpi.world().rank());
        let score = [1usize, 8, 8, 1][me];
        assert_eq!(world.all_reduce_one((score, me), &Op::MAX)?, (8, 3));
        assert_eq!(world.all_reduce_one((score, me), &Op::MAXLOC)?, (8, 1));
        let mut all = vec![Best { score: score as u8, rank: me }; 5000];
        world.all_reduce_in_place(&mut all, &Op::MINLOC)?;
        assert_eq!(all, [Best { score: 1, rank: 0 }; 5000]);
        assert_eq!(
            world.reduce(&[[-0.5 * score as f32, me as f32]], &Op::MINLOC, 3)?,
            (me == 3).then(|| vec![[-4.0, 1.0]])
        );
        assert_eq!(world.all_reduce_one(1, &Op::MAXLOC).unwrap_err().class(), Class::Op);
        assert_eq!(world.all_reduce_one((1, 2, 3), &Op::MAXLOC).unwrap_err().class(), Class::Op);
        Ok(())
    })
}

#[test]
fn arrays_of_any_strides_travel_in_row_major_order() -> Result<()> {
    launch(1, |mpi| {
        let (world, matrix, mut room) = (mpi.world(), array![[1, 2, 3], [4, 5, 6]], Array::from_elem((3, 4), 0));
        for (view, wanted) in [(matrix.t(), [1, 4, 2, 5, 3, 6]), (matrix.slice(s![..;-1, ..]), [4, 5, 6, 1, 2, 3])] {
            world.send(&view, 0, 0)?;
            assert_eq!(world.receive_vec::<i32>(0, 0)?.0, wanted);
        }
        world.send_receive(&matrix, 0, &mut room.slice_mut(s![.., ..;-2]), 0, 0)?;
        assert_eq!(room, array![[0, 2, 0, 1], [0, 4, 0, 3], [0, 6, 0, 5]]);

        let (original, receive) = (matrix.into_shared(), |room| world.start(Operation::receive(room, 0, 0)));
        let pending = receive(original.clone().slice_move(s![.., 1]))?;
        world.send(&[7, 8], 0, 0)?;
        assert_eq!((pending.wait()?.received.to_vec(), original[[0, 1]]), (vec![7, 8], 2));
        Ok(())
    })
}

#[test]
fn external32_refuses_what_it_cannot_hold_and_both_forms_give_their_size() -> Result<()> {
    use Representation::{External32, Native};
    assert_eq!(
        (size_of::<(u8, usize)>(), Native.size_of::<(u8, usize)>(), External32.size_of::<(u8, usize)>()),
        (16, 9, 5)
    );
    let class = |outcome: Result<()>| outcome.err().map(|error| error.class());
    for (value, fits) in [(-1 << 31, true), ((1 << 31) - 1, true), (1 << 31, false), ((-1 << 31) - 1, false)] {
        let outcome = External32.pack(&[(1u8, 0isize), (2, value)], &mut Vec::new());
        assert_eq!(class(outcome), (!fits).then_some(Class::Conversion), "{value}");
    }
    assert_eq!(External32.unpack(&[0; 3], &mut [0u32]).unwrap_err().class(), Class::Truncate);

    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/too-wide");
    launch(2, |mpi| {
        let (me, mut file) = (mpi.world().rank(), mpi.world().open(path, OpenOptions::Create)?);
        file.set_view(0, &Layout::<usize>::strided(1, 1, 1)?, External32)?;
        let outcome = file.write_at_all(&[u32::MAX as usize + me], me as u64);
        assert_eq!(class(outcome), (me == 1).then_some(Class::Conversion));
        Ok(())
    })?;
    assert_eq!(std::fs::read(path).unwrap(), [255; 4]);
    Ok(())
}
