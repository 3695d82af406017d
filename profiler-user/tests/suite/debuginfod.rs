//! Debug files from elfutils' own debuginfod server, on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread::sleep;
use std::time::Duration;

use bprof::symbols::{Debuginfod, Options};

use crate::names::{Named, WITH_DWARF, describe};
use crate::support::has;

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn options(named: &Named, port: u16, cache: &str) -> Options {
    let variable = |name: &str| match name {
        "DEBUGINFOD_URLS" => Some(format!("http://127.0.0.1:{port}/")),
        "DEBUGINFOD_CACHE_PATH" => Some(named.lab.path(cache).display().to_string()),
        "DEBUGINFOD_TIMEOUT" => Some("2".into()),
        _ => None,
    };
    Options { debuginfod: Debuginfod::from_variables(variable, false), ..Options::default() }
}

#[test]
fn a_debug_file_is_fetched_and_then_taken_from_the_cache() {
    let named = Named::build(&[]).split();
    named.lab.sh("mkdir served; mv named.debug served");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = Command::new("debuginfod");
    command.args(["-d", ":memory:", "-p", &port.to_string(), "-F"]).arg(named.lab.path("served"));
    let server =
        Server(command.env_remove("DEBUGINFOD_URLS").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());

    // It answers before it has scanned its folder, and a miss is remembered: each try has a cache of its own.
    let cache = (0..600).map(|attempt| format!("cache{attempt}")).find(|cache| {
        sleep(Duration::from_millis(100));
        TcpStream::connect(("127.0.0.1", port)).is_ok()
            && describe(&named.profile(options(&named, port, cache)), 0) == WITH_DWARF
    });
    let cache = cache.expect("the server never gave the file");
    assert!(named.lab.path(&cache).join(&named.build_id).join("debuginfo").is_file());

    let unknown = Named::build(&["-O1"]).split();
    let profile = unknown.profile(options(&unknown, port, "cache"));
    assert_eq!((describe(&profile, 0), profile.notes.len()), (unknown.unnamed(), 0));

    drop(server);
    assert_eq!(describe(&named.profile(options(&named, port, &cache)), 0), WITH_DWARF);
}

#[test]
fn a_silent_server_is_asked_once_and_noted() {
    let named = Named::build(&[]).split();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let options = options(&named, silent.local_addr().unwrap().port(), "cache");
    for _ in 0..2 {
        let profile = named.profile(options.clone());
        assert_eq!(describe(&profile, 0), named.unnamed());
        assert!(matches!(&profile.notes[..], [note] if note.contains("timeout")), "{:?}", profile.notes);
    }
    silent.set_nonblocking(true).unwrap();
    assert_eq!(silent.incoming().map_while(Result::ok).count(), 1);
}

#[test]
fn nothing_is_fetched_unless_a_server_is_named() {
    assert!(Debuginfod::from_variables(|_| None, false).is_none());
    assert!(Debuginfod::from_variables(|_| Some(" ".into()), false).is_none());
}

/// Serves one file at every path, and keeps the requests.
fn serve(file: Option<Vec<u8>>) -> (u16, mpsc::Receiver<String>) {
    serve_after(Duration::ZERO, file)
}

fn serve_after(delay: Duration, file: Option<Vec<u8>>) -> (u16, mpsc::Receiver<String>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map_while(Result::ok) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            _ = sender.send(lines.collect::<Vec<_>>().join("\n").to_lowercase());
            sleep(delay);
            let (status, body) = file.as_ref().map_or((404, &[][..]), |file| (200, file));
            _ = write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
            _ = stream.write_all(body);
        }
    });
    (port, requests)
}

fn with_variables(named: &Named, variables: &[(&str, &str)]) -> bprof::profile::Profile {
    let cache = named.lab.path("cache").display().to_string();
    let variables = [variables, &[("DEBUGINFOD_CACHE_PATH", &cache)]].concat();
    let variable = |name: &str| variables.iter().find(|(own, _)| *own == name).map(|(_, value)| value.to_string());
    named.profile(Options { debuginfod: Debuginfod::from_variables(variable, false), ..Options::default() })
}

#[test]
fn the_settings_of_elfutils_are_followed() {
    let named = Named::build(&[]).split();
    let (port, requests) = serve(std::fs::read(named.lab.path("named.debug")).ok());
    let (url, headers) = (format!("http://127.0.0.1:{port}"), named.lab.path("headers").display().to_string());
    named.lab.put("headers", "X-Token: secret\r\n\n");

    let too_large = with_variables(
        &named,
        &[("DEBUGINFOD_URLS", &url), ("DEBUGINFOD_MAXSIZE", "100"), ("DEBUGINFOD_HEADERS_FILE", &headers)],
    );
    assert!(describe(&too_large, 0) == named.unnamed() && too_large.notes[0].contains("DEBUGINFOD_MAXSIZE"));
    has(&requests.recv().unwrap(), &["x-token: secret", "x-debuginfod-maxsize: 100"]);

    let enforcing = format!("ima:enforcing {url} ima:ignore");
    assert_eq!(describe(&with_variables(&named, &[("DEBUGINFOD_URLS", &enforcing)]), 0), WITH_DWARF);
    assert!(!named.lab.path("cache").exists(), "an unverified file is in the shared cache");
}

#[test]
fn a_slow_download_is_not_taken_for_a_stalled_file_system() {
    let named = Named::build(&[]).split();
    let (port, _requests) = serve_after(Duration::from_secs(3), std::fs::read(named.lab.path("named.debug")).ok());
    let profile = with_variables(&named, &[("DEBUGINFOD_URLS", &format!("http://127.0.0.1:{port}"))]);
    assert_eq!(describe(&profile, 0), WITH_DWARF);
    assert_eq!(profile.notes, [""; 0]);
}

#[test]
fn a_miss_is_believed_for_as_long_as_the_cache_says() {
    let (named, (port, requests)) = (Named::build(&[]).split(), serve(None));
    let ask = || {
        (
            with_variables(&named, &[("DEBUGINFOD_URLS", &format!("http://127.0.0.1:{port}"))]),
            requests.try_iter().count(),
        )
            .1
    };
    assert_eq!([ask(), ask()], [1, 0]);
    named.lab.put("cache/cache_miss_s", "0\n");
    assert_eq!(ask(), 1);
}

#[test]
fn a_proxy_is_never_passed_by() {
    let (named, (port, requests)) = (Named::build(&[]).split(), serve(None));
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    for proxy in [format!("socks5://{}", proxy.local_addr().unwrap()), "gopher://127.0.0.1:1".into()] {
        let variables = [
            ("DEBUGINFOD_URLS", &*format!("http://127.0.0.1:{port}")),
            ("ALL_PROXY", &proxy),
            ("DEBUGINFOD_TIMEOUT", "1"),
        ];
        assert_eq!((with_variables(&named, &variables).notes.len(), requests.try_iter().count()), (1, 0), "{proxy}");
    }
    proxy.set_nonblocking(true).unwrap();
    assert!(proxy.accept().is_ok());
}
