use ferrule_core::{BsendBuffer, Class, Collective, Mode, Rank, Source, Tag};
use ferrule_transports::Bulk;

use crate::job::{Setup, counter, each_seed, pattern, words};

const LENGTHS: [usize; 6] = [0, 1, 20, 400, 9000, 150_000];

#[test]
fn the_data_may_change_at_once_and_detach_gives_the_buffer_back() {
    each_seed(2, |world, me| {
        let (runtime, mut pool) = (world.runtime(), vec![0; LENGTHS.iter().sum()]);
        for buffer in [BsendBuffer::Lent(words(&mut pool).span().unwrap()), BsendBuffer::Automatic] {
            runtime.attach_buffer(runtime.attachment(), buffer).unwrap();
            for len in LENGTHS {
                let mut data = pattern(len, len);
                world.send(&words(&mut data), Some(Rank::at(1 - me)), Tag(0), Mode::Buffered).unwrap();
                data.fill(0);
            }
            for len in LENGTHS {
                let mut data = vec![0; len];
                assert_eq!(world.recv(&words(&mut data), Source::Any, None).unwrap().error, None);
                assert!(data == pattern(len, len));
            }
            assert_eq!(runtime.detach_buffer(runtime.attachment()), Some(buffer));
        }
    });
}

#[test]
fn a_communicator_s_buffer_wins_even_when_it_is_too_small() {
    Setup::new(0, 1).run(|world, _| {
        let (runtime, mut pool) = (world.runtime(), [0; 4]);
        let send = |len| world.send(&words(&mut pattern(0, len)), Some(Rank(0)), Tag(0), Mode::Buffered);
        assert_eq!(send(1).unwrap_err().class(), Class::Buffer);
        runtime.attach_buffer(runtime.attachment(), BsendBuffer::Automatic).unwrap();
        runtime.attach_buffer(world.attachment(), BsendBuffer::Lent(words(&mut pool).span().unwrap())).unwrap();
        assert_eq!(send(5).unwrap_err().class(), Class::Buffer);
        assert_eq!(
            runtime.attach_buffer(world.attachment(), BsendBuffer::Automatic).unwrap_err().class(),
            Class::Buffer
        );
        runtime.detach_buffer(world.attachment()).unwrap();
        assert_eq!(send(5), Ok(()));
    });
}

#[test]
fn an_attached_buffer_is_registered_once_and_reused_after_each_flush() {
    let mut setup = Setup::new(3, 2);
    (setup.network.remote_memory, setup.network.lockable, setup.network.slot) = (true, usize::MAX, 8192);
    (setup.network.capabilities.bulk, setup.network.capabilities.eager_limit) = (Bulk::Registered, 8192);
    setup.run(|world, me| {
        let (runtime, mut pool) = (world.runtime(), vec![0; 150_000]);
        runtime.attach_buffer(runtime.attachment(), BsendBuffer::Lent(words(&mut pool).span().unwrap())).unwrap();
        for len in LENGTHS.repeat(3) {
            let mut data = pattern(len * (1 - me), len);
            if me == 0 {
                world.send(&words(&mut data), Some(Rank(1)), Tag(0), Mode::Buffered).unwrap();
                assert_eq!(runtime.wait(runtime.flush_buffer(runtime.attachment()).unwrap()).unwrap().error, None);
            } else {
                assert_eq!(world.recv(&words(&mut data), Source::Any, None).unwrap().error, None);
                assert!(data == pattern(len, len));
            }
        }
        world.run(&Collective::Barrier).unwrap();
        let counts = || ["buffers registered", "buffers deregistered"].map(|name| counter(world, name));
        assert!(me == 1 || counts() == [1, 0]);
        runtime.detach_buffer(runtime.attachment()).unwrap();
        assert!(me == 1 || counts() == [1, 1]);
    });
}
