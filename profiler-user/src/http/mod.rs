//! What all of bprof's requests have in common.

pub mod proxy;

use std::sync::Arc;

use ureq::tls::{RootCerts, TlsConfig, TlsConfigBuilder};

pub const USER_AGENT: &str = concat!("bprof/", env!("CARGO_PKG_VERSION"));

/// It trusts the system's certificates.
pub fn tls() -> TlsConfigBuilder {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in a fraction of the time")]
    TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
}
