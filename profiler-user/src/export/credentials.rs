//! A token or a password. Nothing here has `Debug`, and no error quotes one.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

const MOST_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub struct Credentials {
    pub scheme: Scheme,
    pub secret: Secret,
}

#[derive(Clone, Copy)]
pub enum Scheme {
    Bearer,
    /// The secret is `USER:PASSWORD`.
    Basic,
}

#[derive(Clone)]
pub enum Secret {
    /// It is read for each request, as tokens are replaced while a service runs.
    File(PathBuf),
    Variable(&'static str, String),
}

impl Credentials {
    /// The `Authorization` header, and the forms in which an answer may repeat the secret.
    pub(super) fn header(&self) -> Result<(String, Vec<String>)> {
        let (origin, text) = match &self.secret {
            Secret::Variable(name, text) => (name.to_string(), text.clone()),
            Secret::File(path) => {
                let mut bytes = Vec::new();
                let read = File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
                read.with_context(|| format!("cannot read {}", path.display()))?;
                (path.display().to_string(), encoding_rs::UTF_8.decode(&bytes).0.into_owned())
            }
        };
        let secret = text.trim();
        let is_one_line = (1..MOST_BYTES as usize).contains(&secret.len()) && !secret.contains(char::is_control);
        let is_assignment =
            secret.trim_start_matches("export ").starts_with("BPROF_") || secret.starts_with(['"', '\'']);
        ensure!(!is_assignment, "{origin} has to hold the secret alone, without quotes or a variable's name");
        match self.scheme {
            Scheme::Bearer => {
                let token = secret.strip_prefix("Bearer ").unwrap_or(secret);
                let is_token = is_one_line && token.bytes().all(|byte| byte.is_ascii_graphic());
                ensure!(is_token, "{origin} has to hold the token, and nothing else");
                Ok((format!("Bearer {token}"), vec![token.into()]))
            }
            Scheme::Basic => {
                let parts = secret.split_once(':').filter(|_| is_one_line);
                let (_, password) =
                    parts.with_context(|| format!("{origin} has to hold USER:PASSWORD, and nothing else"))?;
                let encoded = BASE64_STANDARD.encode(secret);
                Ok((format!("Basic {encoded}"), vec![encoded, password.into()]))
            }
        }
    }
}
