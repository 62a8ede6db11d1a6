//! The core's protocols and algorithms, on a simulated network that delays, fills up and fails under a seed.

mod bsend;
mod collectives;
mod communicators;
mod files;
mod heap;
mod job;
mod large_nodes;
mod layouts;
mod losses;
mod p2p;
mod progress;
mod scale;
mod scheduler;
mod timed;
mod windows;
