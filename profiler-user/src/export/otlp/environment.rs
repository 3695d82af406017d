//! OpenTelemetry's standard variables. No message quotes a value, as it may be a secret.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;

use super::PATH;
use crate::export::Access;

const DEFAULT_ENDPOINT: &str = "http://localhost:4318";

fn set(name: String) -> Option<(String, String)> {
    let value = env::var(&name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())?;
    Some((name, value))
}

/// With its whole name. The one for profiles goes before that for all signals.
fn variable(name: &str) -> Option<(String, String)> {
    set(format!("OTEL_EXPORTER_OTLP_PROFILES_{name}")).or_else(|| set(format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// Where requests go. `given` is a base, as the variable for all signals is.
pub fn url(given: Option<&str>) -> String {
    match (given, variable("ENDPOINT")) {
        (None, Some((name, url))) if name.contains("_PROFILES_") => url,
        (None, Some((_, base))) => Access::url(&base, PATH),
        (given, _) => Access::url(given.unwrap_or(DEFAULT_ENDPOINT), PATH),
    }
}

/// Adds what `access` does not have yet.
pub fn complete(access: &mut Access) -> Result<()> {
    if let Some((name, _)) = variable("PROTOCOL").filter(|(_, protocol)| protocol != "http/protobuf") {
        bail!("{name}: bprof speaks only http/protobuf. Set it to that, and use the backend's HTTP port, mostly 4318");
    }
    if let Some((name, compression)) = variable("COMPRESSION") {
        ensure!(["gzip", "none"].contains(&&*compression), "{name}: set it to gzip or none");
        access.sends_unpacked = compression == "none";
    }
    if let Some((name, milliseconds)) = variable("TIMEOUT") {
        let milliseconds: u32 =
            milliseconds.parse().with_context(|| format!("{name}: give a number of milliseconds"))?;
        access.timeout = Duration::from_millis(if milliseconds == 0 { u32::MAX } else { milliseconds }.into());
    }
    access.headers.extend(pairs(variable("HEADERS"))?);
    let file = |name| variable(name).map(|(_, path)| path.into());
    access.authorities = access.authorities.take().or(file("CERTIFICATE"));
    access.client = match (file("CLIENT_CERTIFICATE"), file("CLIENT_KEY")) {
        (Some(certificate), Some(key)) => Some([certificate, key]),
        (None, None) => None,
        _ => bail!("set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY, or neither"),
    };
    Ok(())
}

pub fn resource_attributes() -> Result<Vec<(String, String)>> {
    pairs(set("OTEL_RESOURCE_ATTRIBUTES".into()))
}

fn pairs(variable: Option<(String, String)>) -> Result<Vec<(String, String)>> {
    let (name, list) = variable.unwrap_or_default();
    let decoded = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let pair = |entry: &str| entry.split_once('=').map(|(key, value)| (decoded(key), decoded(value)));
    let pairs = list.split(',').filter(|entry| !entry.trim().is_empty()).map(pair);
    pairs.collect::<Option<_>>().with_context(|| format!("{name} has to look like KEY=VALUE,KEY=VALUE"))
}
