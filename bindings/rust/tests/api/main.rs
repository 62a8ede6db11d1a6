//! The API by topic, on real ranks, which each test starts for itself.

mod data;
mod docs;
mod forms;
mod futures;
mod launching;
mod rsmpi;
