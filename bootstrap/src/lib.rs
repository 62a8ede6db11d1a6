//! How a rank finds its job. The one type that matters is [`Job`].

mod job;

pub use job::{Command, Error, Job, Result};
