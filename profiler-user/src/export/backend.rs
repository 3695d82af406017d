//! Posts one request, and says by its protocol's rules what the answer means.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ureq::http::{HeaderName, HeaderValue, StatusCode, Uri};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};

use super::series::Export;
use super::{Credentials, otlp, pyroscope};
use crate::http::{self, proxy};

/// Of an answer: how much is read, and how much is quoted.
const ANSWER_BYTES: u64 = 64 << 10;
const QUOTED_LETTERS: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Pyroscope,
    Otlp,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pyroscope => "pyroscope",
            Self::Otlp => "otlp",
        }
    }

    /// The bodies that carry a window.
    pub fn requests(self, export: &Export) -> io::Result<Vec<Vec<u8>>> {
        let request = match self {
            Self::Pyroscope => pyroscope::request,
            Self::Otlp => otlp::request,
        };
        export.batches().map(|batch| request(export, batch)).collect()
    }
}

/// How a backend is reached.
#[derive(Clone)]
pub struct Access {
    pub headers: Vec<(String, String)>,
    pub credentials: Option<Credentials>,
    /// A PEM file that is trusted in place of the system's certificates.
    pub authorities: Option<PathBuf>,
    /// The PEM files of a client's certificate and of its key.
    pub client: Option<[PathBuf; 2]>,
    pub timeout: Duration,
    pub sends_unpacked: bool,
}

impl Default for Access {
    fn default() -> Self {
        let timeout = Duration::from_secs(10);
        Self { headers: Vec::new(), credentials: None, authorities: None, client: None, timeout, sends_unpacked: false }
    }
}

impl Access {
    /// `base` may end in that path already.
    pub(super) fn url(base: &str, path: &str) -> String {
        let (base, query) = base.split_at(base.find('?').unwrap_or(base.len()));
        format!("{}{path}{query}", base.trim_end_matches('/').trim_end_matches(path))
    }
}

pub struct Backend {
    pub protocol: Protocol,
    url: Uri,
    access: Access,
    agent: ureq::Agent,
}

pub(super) enum Answer {
    /// Perhaps with a complaint.
    Accepted(Option<String>),
    /// Nothing can be sent for now. With how long the backend has asked to be left alone.
    Outage(String, Option<Duration>),
    /// It may be worth another try, but the fault may also be this request's.
    Failed(String),
    /// The address or the credentials are wrong, and not the request.
    NotLetIn(String),
    Refused(String),
}

impl Backend {
    pub fn pyroscope(base: &str, access: Access) -> Result<Self> {
        Self::new(Protocol::Pyroscope, &Access::url(base, pyroscope::PATH), access)
    }

    /// OpenTelemetry's variables say what `base` and `access` do not.
    pub fn otlp(base: Option<&str>, mut access: Access) -> Result<Self> {
        otlp::environment::complete(&mut access)?;
        Self::new(Protocol::Otlp, &otlp::environment::url(base), access)
    }

    fn new(protocol: Protocol, text: &str, access: Access) -> Result<Self> {
        let is_web = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host() > Some("");
        let url =
            text.parse().ok().filter(is_web).context("the URL has to look like http://HOST:PORT or https://HOST")?;
        let has_user = text.split('?').next().is_some_and(|address| address.contains('@'));
        ensure!(!has_user, "anyone could read a password in a URL: put USER:PASSWORD in a file, for --basic-auth-file");
        for (name, value) in &access.headers {
            let is_valid = name.parse::<HeaderName>().is_ok() && value.parse::<HeaderValue>().is_ok();
            ensure!(is_valid, "a header or the tenant has a letter that HTTP does not allow");
        }
        access.credentials.as_ref().map(Credentials::header).transpose()?;
        let proxy = proxy::for_server(text, &|name| std::env::var(name).ok()).context("its proxy cannot be used")?;
        // A redirect would take the profile, and perhaps a secret, to another host.
        let config = ureq::Agent::config_builder()
            .tls_config(tls(&access)?)
            .proxy(proxy)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(access.timeout))
            .user_agent(http::USER_AGENT);
        Ok(Self { protocol, url, access, agent: config.build().into() })
    }

    /// Its URL, without the query, which may hold a secret.
    pub fn name(&self) -> String {
        let authority = self.url.authority().map_or("", |authority| authority.as_str());
        format!("{}://{authority}{}", self.url.scheme_str().unwrap_or_default(), self.url.path())
    }

    pub(super) fn post(&self, body: &[u8]) -> Answer {
        let (mut request, mut body) = (self.agent.post(&self.url), body.to_vec());
        let mut secrets = Vec::from_iter(self.url.query().map(String::from));
        for (name, value) in &self.access.headers {
            request = request.header(name, value);
            secrets.extend(value.split(' ').next_back().map(String::from));
        }
        match self.access.credentials.as_ref().map(Credentials::header).transpose() {
            Ok(None) => {}
            Ok(Some((header, forms))) => {
                request.headers_mut().and_then(|headers| headers.remove("Authorization"));
                request = request.header("Authorization", header);
                secrets.extend(forms);
            }
            Err(error) => return Answer::Outage(format!("{error:#}"), None),
        }
        request = match self.protocol {
            Protocol::Pyroscope => request.content_type("application/proto"),
            Protocol::Otlp if self.access.sends_unpacked => {
                let Ok(unpacked) = crate::formats::limits::unpack(body) else {
                    return Answer::Refused("it is damaged".into());
                };
                body = unpacked;
                request.content_type("application/x-protobuf")
            }
            Protocol::Otlp => request.content_type("application/x-protobuf").header("Content-Encoding", "gzip"),
        };
        let quote = |text: String| {
            let secrets = secrets.iter().filter(|secret| !secret.is_empty());
            let text = secrets.fold(text, |text, secret| text.replace(secret, "***"));
            text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(QUOTED_LETTERS).collect::<String>()
        };
        match request.send(&body) {
            Ok(response) => self.judge(response, &quote),
            Err(ureq::Error::Timeout(_)) => Answer::Outage(format!("no answer in {:?}", self.access.timeout), None),
            Err(ureq::Error::Io(error)) => Answer::Outage(quote(error.to_string()), None),
            Err(error) => Answer::Outage(quote(error.to_string()), None),
        }
    }

    fn judge(&self, response: ureq::http::Response<ureq::Body>, quote: &dyn Fn(String) -> String) -> Answer {
        let (status, mut body) = (response.status(), Vec::new());
        let pause = response.headers().get("Retry-After").and_then(|value| retry_after(value.to_str().ok()?));
        let is_page = response.body().mime_type() == Some("text/html");
        let _ = response.into_body().into_reader().take(ANSWER_BYTES).read_to_end(&mut body);
        let is_otlp = self.protocol == Protocol::Otlp;
        let message = is_otlp.then(|| otlp::error_message(&body)).flatten();
        let message = quote(message.unwrap_or_else(|| String::from_utf8_lossy(&body).into()));
        let why = if message.is_empty() { status.to_string() } else { format!("{status}: {message}") };
        match status.as_u16() {
            // A proxy's form to log in looks like this.
            200..300 if is_page && !body.is_empty() => Answer::NotLetIn(format!("{status} with a web page")),
            200..300 => Answer::Accepted(is_otlp.then(|| otlp::complaint(&body)).flatten().map(quote)),
            429 | 502..=504 => Answer::Outage(why, pause),
            300..=399 | 401 | 403..=405 | 407 => Answer::NotLetIn(why),
            _ if !is_otlp && (status == StatusCode::REQUEST_TIMEOUT || status.is_server_error()) => Answer::Failed(why),
            _ => Answer::Refused(why),
        }
    }
}

/// It is a number of seconds, or a date.
fn retry_after(text: &str) -> Option<Duration> {
    let until =
        || jiff::fmt::rfc2822::parse(text).ok()?.timestamp().duration_since(jiff::Timestamp::now()).try_into().ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(until)
}

fn tls(access: &Access) -> Result<TlsConfig> {
    let read = |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let certificates = |path: &Path| {
        let certificate = |item| if let Ok(PemItem::Certificate(it)) = item { Some(it) } else { None };
        let text = encoding_rs::UTF_8.decode(&read(path)?).0.into_owned();
        let all: Vec<Certificate> = ureq::tls::parse_pem(text.as_bytes()).filter_map(certificate).collect();
        ensure!(!all.is_empty(), "{} holds no certificate in PEM format", path.display());
        Ok(all)
    };
    let mut tls = http::tls();
    if let Some(path) = &access.authorities {
        tls = tls.root_certs(RootCerts::new_with_certs(&certificates(path)?));
    }
    if let Some([chain, key]) = &access.client {
        let key = PrivateKey::from_pem(&read(key)?)
            .ok()
            .with_context(|| format!("{} holds no key in PEM format", key.display()))?;
        tls = tls.client_cert(Some(ClientCert::new_with_certs(&certificates(chain)?, key)));
    }
    Ok(tls.build())
}
