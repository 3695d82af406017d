//! Windows on their way to a backend.
//!
//! ```text
//! window --series--> requests --outbox, on disk--> backend
//! ```

mod backend;
mod credentials;
mod otlp;
mod outbox;
mod pyroscope;
mod sender;
mod series;

use std::io::Write;

pub use backend::{Access, Backend, Protocol};
pub use credentials::{Credentials, Scheme, Secret};
pub use otlp::environment as otel;
pub use outbox::Outbox;
pub use series::Export;

fn gzip(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(3));
    packed.write_all(bytes)?;
    packed.finish()
}

/// A backend knows a profile that it gets twice by this.
fn new_id() -> std::io::Result<[u8; 16]> {
    let mut id = [0; 16];
    Ok(getrandom::fill(&mut id).map(|()| id)?)
}
