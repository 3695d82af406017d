//! The options that say where windows are sent, and with which labels.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::cli::failure::Failure;
use crate::export::{Access, Backend, Credentials, Scheme, Secret, otel};
use crate::profile::{Labels, labels};

/// With bprof's own and those that it adds itself, Pyroscope takes 30.
const MOST_LABELS: usize = 14;
const LABEL_BYTES: usize = 1024;

#[derive(clap::Args)]
#[command(next_help_heading = "Backends")]
pub struct BackendArgs {
    /// Push to this Pyroscope server, as in http://pyroscope:4040
    #[arg(long, value_name = "URL")]
    pyroscope: Option<String>,
    /// Send OTLP over HTTP, as in http://collector:4318. The OTEL_EXPORTER_OTLP_* variables apply, and give the default
    #[arg(long, value_name = "URL", num_args = ..=1)]
    otlp: Option<Option<String>>,
    /// Give every profile this label. Can be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// A file with a bearer token; or set BPROF_TOKEN. With two backends, this and the next two are for Pyroscope
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A file with USER:PASSWORD; or set BPROF_BASIC_AUTH
    #[arg(long, value_name = "FILE")]
    basic_auth_file: Option<PathBuf>,
    /// Send this as X-Scope-OrgID
    #[arg(long, value_name = "ID")]
    tenant: Option<String>,
    /// Trust the certificates in this PEM file, and not the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Send waiting for work too
    #[arg(long)]
    pub idle: bool,
}

impl BackendArgs {
    /// It reads files, so it needs the invoker's rights.
    pub fn backends(&self) -> Result<Vec<Backend>> {
        let plain = Access { authorities: self.ca_file.clone(), ..Access::default() };
        let headers = Vec::from_iter(self.tenant.clone().map(|tenant| ("X-Scope-OrgID".into(), tenant)));
        let first = Access { headers, credentials: self.credentials()?, ..plain.clone() };
        let pyroscope =
            self.pyroscope.as_ref().map(|url| Backend::pyroscope(url, first.clone()).context("--pyroscope"));
        // One backend's secret is not for the other.
        let access = if pyroscope.is_some() { plain } else { first };
        let otlp = self.otlp.as_ref().map(|url| Backend::otlp(url.as_deref(), access).context("--otlp"));
        let backends = pyroscope.into_iter().chain(otlp).collect::<Result<Vec<_>>>();
        let backends = backends.map_err(|error| Failure::Usage(format!("{error:#}")))?;
        let files = [&self.token_file, &self.basic_auth_file, &self.ca_file];
        if backends.is_empty() && (self.idle || self.tenant.is_some() || files.iter().any(|file| file.is_some())) {
            bail!(Failure::Usage(
                "credentials, --tenant and --idle are for a backend: add --pyroscope or --otlp".into()
            ));
        }
        Ok(backends)
    }

    /// A file goes before the environment.
    fn credentials(&self) -> Result<Option<Credentials>, Failure> {
        let file = |scheme, path: &Option<PathBuf>| Some(Credentials { scheme, secret: Secret::File(path.clone()?) });
        let variable = |scheme, name| {
            Some(Credentials {
                scheme,
                secret: Secret::Variable(name, env::var(name).ok().filter(|it| !it.is_empty())?),
            })
        };
        let given = match [file(Scheme::Bearer, &self.token_file), file(Scheme::Basic, &self.basic_auth_file)] {
            [None, None] => [variable(Scheme::Bearer, "BPROF_TOKEN"), variable(Scheme::Basic, "BPROF_BASIC_AUTH")],
            files => files,
        };
        match given {
            [Some(_), Some(_)] => Err(Failure::Usage("there is both a token and basic auth: give only one".into())),
            [token, basic] => Ok(token.or(basic)),
        }
    }

    pub fn labels(&self) -> Result<Labels> {
        let mut all = Labels::new();
        let attributes = if self.otlp.is_some() { otel::resource_attributes()? } else { Vec::new() };
        // They describe the agent's own process, whose service and container are not those of its targets.
        let is_wanted = |(key, value): &&(String, String)| {
            !value.is_empty() && (key == labels::HOST || !labels::OWN.contains(&&**key))
        };
        let attributes = attributes
            .iter()
            .filter(is_wanted)
            .map(|(key, value)| checked(&key.replace(|it| !is_of_name(it), "_"), value));
        let attributes = attributes.collect::<Result<Vec<_>, _>>();
        let attributes = attributes.map_err(|why| Failure::Usage(format!("OTEL_RESOURCE_ATTRIBUTES: {why}")))?;
        for (key, value) in attributes.into_iter().chain(self.label.clone()) {
            all.retain(|known, _| labels::without_dots(known) != labels::without_dots(&key));
            all.insert(key, value);
        }
        if all.keys().filter(|key| !labels::OWN.contains(&key.as_str())).count() > MOST_LABELS {
            bail!(Failure::Usage(format!(
                "a backend has room for {MOST_LABELS} labels beside bprof's own: give fewer"
            )));
        }
        Ok(all)
    }
}

pub fn parse_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("a label looks like KEY=VALUE")?;
    checked(key, value)
}

fn is_of_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_.".contains(letter)
}

/// One of bprof's own gets its usual spelling.
fn checked(key: &str, value: &str) -> Result<(String, String), String> {
    let is_name = key.starts_with(|letter: char| letter.is_ascii_alphabetic()) && key.chars().all(is_of_name);
    if !is_name || key.len() > LABEL_BYTES {
        return Err("a label's key begins with a letter, and has only letters, digits, `_` and `.`".into());
    } else if key.starts_with("bprof_") {
        return Err("a key that begins with `bprof_` is one of the saved profile's own".into());
    } else if !(1..=LABEL_BYTES).contains(&value.len()) {
        return Err(format!("a label's value has 1 to {LABEL_BYTES} bytes"));
    }
    let own = labels::OWN.into_iter().find(|own| labels::without_dots(own) == labels::without_dots(key));
    Ok((own.unwrap_or(key).into(), value.into()))
}
