//! OTLP, as the OpenTelemetry Collector's own receiver reads it, over TLS with a client's certificate.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

const CERTIFICATES: &str = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
    openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.pem
    openssl req -x509 $key -subj /CN=both -CA ca.pem -CAkey ca.key -keyout own.key -out own.pem \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

#[test]
#[ignore = "needs go1.26, which Debian 12 lacks"]
fn the_collector_gets_the_time_that_the_program_measured() {
    let lab = Lab::new();
    lab.sh(&format!("built=$PWD; cd {PROGRAMS}/../collector; go1.26 build -o $built/collector; go1.26 vet"));
    lab.sh(CERTIFICATES);
    let collector =
        lab.start(&["sh", "-c", "./collector own.pem own.key ca.pem | tee arrived | { head -1; cat >/dev/null; }"]);
    let (url, [cpu, waits]) =
        (format!("https://127.0.0.1:{}", collector.first_line), ["cpu", "waits"].map(|it| lab.fixture(it)));
    let mut programs =
        lab.start(&["sh", "-c", &format!("echo; read -r _; {cpu} split; {waits} three; echo; read -r _")]);

    let doubter =
        lab.agent(&[], &["-p", &programs.pid, "--interval", "100ms", "--otlp", &url, "--dir", "other", "--idle"]);
    doubter.wait_for("certificate");
    drop(doubter);

    let variables = [
        "env",
        "BPROF_TOKEN=secret",
        "OTEL_EXPORTER_OTLP_CERTIFICATE=ca.pem",
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE=own.pem",
        "OTEL_EXPORTER_OTLP_PROFILES_CLIENT_KEY=own.key",
        "OTEL_RESOURCE_ATTRIBUTES=deployment.environment.name=test",
    ];
    let began = jiff::Timestamp::now().as_nanosecond() as u64;
    let agent = lab.agent(&variables, &["-p", &programs.pid, "--interval", "500ms", "-F", "997", "--otlp", &url]);
    programs.go_on();
    programs.read_line();
    assert!(!agent.stop().contains("cannot send"));

    let all: Vec<Value> = lab.get("arrived").lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(BTreeSet::from_iter(all.iter().map(|profile| profile["id"].as_str().unwrap())).len(), all.len());
    for profile in &all {
        assert_eq!((&profile["starts_empty"], &profile["authorization"]), (&json!(true), &json!(["Bearer secret"])));
        assert!(
            profile["labels"]["deployment.environment.name"] == "test" && profile["labels"]["service.name"].is_string()
        );
        assert!(
            (began..began + 60_000_000_000).contains(&number(&profile["start_ns"]))
                && number(&profile["duration_ns"]) > 0
        );
    }
    let in_microseconds = |kind: &str| {
        let stacks = all.iter().filter(|profile| profile["type"] == kind).flat_map(|profile| {
            let each = if kind.starts_with("samples") { number(&profile["period"]) } else { 1 };
            let stacks: Vec<(Vec<String>, u64)> = serde_json::from_value(profile["stacks"].clone()).unwrap();
            stacks.into_iter().map(move |(frames, value)| (frames, value * each / 1000))
        });
        // What caused a wait follows it, and is not the waiter's own.
        let own = |(frames, value): (Vec<String>, u64)| {
            (frames.into_iter().take_while(|it| !it.starts_with("[caused")).collect(), value)
        };
        Folded(stacks.map(own).collect())
    };
    let [on, off, wall] =
        ["samples:count:cpu:nanoseconds", "off_cpu:nanoseconds::", "wall:nanoseconds:wall:nanoseconds"]
            .map(in_microseconds);
    on.check_split();
    let truth = lab.truth();
    for function in ["nap", "take_lock"] {
        near(function, off.under(&["waits", "main", function]), truth[function].iter().sum(), 0.1);
        near(function, wall.under(&["waits", "main", function]), truth[function].iter().sum(), 0.1);
    }
    most("running time", wall.under(&["stage"]), on.under(&["stage"]), 0.8);
    assert_eq!(off.under(&["sh", r"\[child\]"]), 0, "the shell only waits for work");
}
