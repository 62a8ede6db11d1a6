//! The shared-memory protocols under the model checker. Only the memory beneath them is a stand-in.

mod groups;
mod pool;
mod ring;
mod steps;

fn model(body: impl Fn() + Sync + Send + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(body);
}

/// Places for data, in which the checker fails the test on any race.
struct Watched(Vec<loom::cell::UnsafeCell<u64>>);

// SAFETY: the checker runs one thread at a time.
unsafe impl Sync for Watched {}

impl Watched {
    fn new(places: usize) -> Self {
        Self((0..places).map(|_| 0.into()).collect())
    }

    fn write(&self, place: usize, value: u64) {
        // SAFETY: the checker vouches for exclusive access.
        self.0[place].with_mut(|place| unsafe { *place = value });
    }

    fn read(&self, place: usize) -> u64 {
        // SAFETY: the checker vouches that nobody writes.
        self.0[place].with(|place| unsafe { *place })
    }
}
