//! pprof, which is also bprof's saved profile. What pprof has no field for travels in a comment that its tools hide.

mod extension;
mod foreign;
pub(crate) mod proto;
mod read;
mod saved;
mod schema;
mod v1;
mod v2;
mod v3;
mod v6;
mod write;

pub use read::read;
pub use write::write;
