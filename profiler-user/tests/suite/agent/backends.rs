//! Pushing: what arrives, and what becomes of it when a backend is down, refuses or hangs.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use super::server::{Server, status};
use crate::support::*;

fn waiting_for_the_gil(lab: &Lab) -> Running {
    lab.start(&["/usr/bin/python3", &format!("{PROGRAMS}/orders.py"), "long_holds"])
}

#[test]
fn pyroscope_gets_each_type_with_its_labels_causes_and_credentials() {
    let (lab, server) = (Lab::new(), Server::start(|_, _| status(200)));
    let target = waiting_for_the_gil(&lab);
    lab.put("auth", "\u{feff}Aladdin:open sesame\r\n");
    let options = ["--pyroscope", &server.url, "--basic-auth-file", "auth", "--tenant", "shop", "--label", "env=test"];
    lab.run(&[&["env", "no_proxy=*", BPROF, "agent", "-p", &target.pid, "-d", "2"], &options[..]].concat());
    let [request] = &server.requests()[..] else { panic!("one window is one request") };
    assert_eq!(request.path, "/push.v1.PusherService/Push");
    assert_eq!(request.headers["authorization"], "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==");
    assert_eq!(request.headers["x-scope-orgid"], "shop");
    assert_eq!([lab.files("bprof-windows"), lab.files("bprof-windows/unsent-pyroscope")], [[""; 0]; 2]);

    let all = pushed(&request.body);
    assert_eq!(Vec::from_iter(all.iter().map(|(labels, _)| &*labels["__name__"])), ["process_cpu", "off_cpu", "wall"]);
    let totals = all.iter().map(|(labels, pprof)| {
        assert_eq!((&*labels["env"], &*labels["host_name"]), ("test", lab.run(&["uname", "-n"]).trim()));
        assert!(labels.contains_key("service_name"));
        let (kind, stacks) = lab.read_with_pprof(pprof);
        assert_eq!(kind, labels["__name__"].trim_start_matches("process_"));
        let caused = stacks.under(&["python3", "fetch_order orders.py", r"\[gil\]", r"\[caused.*", "crunch orders.py"]);
        assert!(if kind == "cpu" { caused == 0 } else { caused > 1_000_000_000 }, "{kind}: {stacks:?}");
        stacks.total()
    });
    let totals = Vec::from_iter(totals);
    assert_eq!(totals[0] + totals[1], totals[2]);
    near("two threads", totals[2], 4_000_000_000, 0.1);
}

#[test]
fn an_outage_and_a_restart_lose_nothing_and_send_nothing_twice() {
    let (lab, down) = (Lab::new(), Server::start(|_, _| status(503)));
    let up = Server::start(|number, _| status(if number == 2 { 500 } else { 200 }));
    let busy = lab.start(&[&lab.fixture("cpu"), "serve"]);
    let start = |server: &Server| {
        lab.agent(&[], &["-p", &busy.pid, "--interval", "300ms", "--dir", "w", "--pyroscope", &server.url])
    };
    let agent = start(&down);
    agent.until(|| lab.files("w").len() >= 4);
    has(&agent.stop(), &["503", "that are unsent"]);

    let agent = start(&up);
    agent.until(|| up.accepted().iter().any(|request| Some(&request.body) == up.requests().get(2).map(|it| &it.body)));
    agent.stop();
    let bodies = BTreeSet::from_iter(up.accepted().into_iter().map(|request| request.body));
    assert_eq!([bodies.len(), up.accepted().len()], [lab.files("w").len(); 2]);
    assert_eq!(up.requests()[0].body, down.requests()[0].body);
    assert_eq!(lab.files("w/unsent-pyroscope"), [""; 0]);
}

#[test]
fn requests_that_keep_failing_hold_up_no_other_and_are_given_up() {
    let (lab, bad) = (Lab::new(), Mutex::new(BTreeSet::new()));
    let server = Server::start(move |_, request| {
        let mut bad = bad.lock().unwrap();
        if bad.len() < 2 {
            bad.insert(request.body.clone());
        }
        status(if bad.contains(&request.body) { 500 } else { 200 })
    });
    let busy = lab.start(&[&lab.fixture("cpu"), "serve"]);
    let agent = lab.agent(&[], &["-p", &busy.pid, "--interval", "200ms", "--dir", "w", "--pyroscope", &server.url]);
    agent.wait_for("for good");
    agent.stop();
    assert_eq!(server.accepted().len() + 2, lab.files("w").len());
}

#[test]
fn a_refusal_blocks_nothing_and_no_secret_is_repeated_or_redirected() {
    let (lab, elsewhere) = (Lab::new(), Server::start(|_, _| status(200)));
    let location = format!("Location: {}\r\n", elsewhere.url);
    let server = Server::start(move |number, request| match number {
        0 => (400, String::new(), format!("too deep\u{1b}[2J for {}", request.headers["authorization"])),
        1 => (307, location.clone(), String::new()),
        2 => (200, "Content-Type: text/html\r\n".into(), "<p>Log in".into()),
        _ => status(200),
    });
    let busy = lab.start(&[&lab.fixture("cpu"), "serve"]);
    lab.put("token", "first-secret\n");
    let options = ["--pyroscope", &server.url, "--token-file", "token", "--dir", "w"];
    let agent = lab.agent(&[], &[&["-p", &busy.pid, "--interval", "200ms"], &options[..]].concat());
    agent.wait_for("takes requests again");
    lab.sh("echo second-secret >new; mv new token");
    agent.until(|| server.accepted().iter().any(|request| request.headers["authorization"] == "Bearer second-secret"));
    let log = agent.stop();
    has(&log, &["400 Bad Request: too deep", "Bearer ***", "307", "web page", "Check the URL"]);
    assert!(!log.contains("secret") && !log.contains('\u{1b}') && elsewhere.requests().is_empty(), "{log}");
    assert_eq!(server.requests().len(), lab.files("w").len() + 2, "those that were not let in are sent again");
    assert_eq!(lab.files("w/unsent-pyroscope"), [""; 0]);
    assert_eq!(lab.script("zcat w/*.pb.gz | { grep -c secret || true; }"), "0\n");

    let message = lab.refusal("$0 agent -p $$ --pyroscope http://me:secret@127.0.0.1:9", 2);
    assert!(message.contains("--basic-auth-file") && !message.contains("secret"), "{message}");
}

#[test]
fn otlp_is_retried_by_its_own_rules_and_a_hung_backend_holds_up_nothing() {
    let (lab, hung) = (Lab::new(), Server::start(|_, _| status(0)));
    let otlp = Server::start(|number, _| match number {
        0 => (429, "Retry-After: 2\r\n".into(), String::new()),
        1 => status(500),
        2 => (200, String::new(), "\x0a\x08\x08\x02\x12\x04full".into()),
        _ => status(200),
    });
    let busy = lab.start(&[&lab.fixture("cpu"), "serve"]);
    let endpoint = format!("OTEL_EXPORTER_OTLP_ENDPOINT={}/base/", otlp.url);
    let variables = ["env", &endpoint, "OTEL_EXPORTER_OTLP_HEADERS=x-key=a%20b", "BPROF_TOKEN=for-pyroscope"];
    let agent = lab
        .agent(&variables, &["-p", &busy.pid, "--interval", "200ms", "--dir", "w", "--pyroscope", &hung.url, "--otlp"]);
    agent.wait_for("rejected 2 of its profiles: full");
    agent.until(|| otlp.accepted().len() >= 5);
    assert!(!hung.requests().is_empty());
    drop(agent);

    let requests = otlp.requests();
    assert!(requests[1].time - requests[0].time >= Duration::from_secs(2) && requests[1].body == requests[0].body);
    assert!(requests[2..].iter().all(|request| request.body != requests[1].body), "500 is final");
    assert_eq!((&*requests[0].path, &*requests[0].headers["x-key"]), ("/base/v1development/profiles", "a b"));
    assert!(!requests[0].headers.contains_key("authorization"));
    assert!(lab.files("w/unsent-pyroscope").len() >= 5);
}
