//! Stands in for the bindgen 0.59 that `rdma-sys` asks for, which panics on libclang 16 and later, and so on every
//! Debian after 12 and Ubuntu after 22.04. The calls that `rdma-sys` makes are the same in the current version.

pub use current::*;
