//! Futures on the heap.

/// `Box::pin` that allocates first. The future is then built where it stays, and not copied there with all its state,
/// which is often kilobytes that have yet to be written.
macro_rules! boxed {
    ($future:expr) => {{
        let future = Box::write(Box::new_uninit(), $future);
        Box::into_pin(future)
    }};
}

pub(crate) use boxed;
