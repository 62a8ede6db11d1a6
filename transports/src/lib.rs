//! Moves bytes between processes. Knows no MPI.
//!
//! A [`Transport`] carries frames to each [`Peer`] reliably and in order, and hands what arrives to a [`Sink`]. Some
//! transports also offer [`RemoteMemory`], which reads and writes a peer's registered memory without its help. A
//! process keeps its open transports in a [`TransportSet`], and shares [`NodeMemory`] with the others of its node.
//!
//! This crate is internal to Ferrule, and may change in any release. Programs use `ferrule-mpi`.

mod address;
mod body;
mod copy;
mod descriptors;
mod error;
#[cfg(feature = "libfabric")]
pub mod libfabric;
#[cfg(any(feature = "verbs", feature = "libfabric"))]
mod library;
mod local;
mod memory;
mod network;
mod pace;
#[cfg(any(feature = "verbs", feature = "libfabric"))]
mod rdma;
mod set;
pub mod shm;
#[cfg(feature = "sim")]
pub mod sim;
mod table;
pub mod tcp;
mod transport;
#[cfg(feature = "verbs")]
pub mod verbs;

pub use address::EndpointAddress;
pub use body::Body;
pub use copy::{copy, copy_uncached};
pub use descriptors::occupy_standard_descriptors;
pub use error::{Detour, Error, Result};
pub use local::Local;
pub use memory::{Access, Region, RemoteAddress, RemoteMemory, Span};
pub use network::Network;
pub use pace::{Pace, coarse_clock};
#[cfg(any(feature = "verbs", feature = "libfabric"))]
pub use rdma::Tuning;
#[cfg(all(fuzzing, feature = "libfabric"))]
pub use rdma::{fuzz_note, fuzz_packets};
pub use set::{Route, TransportSet};
pub use shm::{CollectiveSegment, Group, Groups, Neighbour, NodeHost, NodeMemory, SharedRegion, Steps, Waiting, Waits};
pub use table::Table;
pub use transport::{Bulk, Capabilities, Flow, Kind, MIN_SLOT, Peer, ProcessId, Sink, Sleep, Token, Transport};
