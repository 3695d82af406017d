//! OTLP's profiles signal, over HTTP: a resource for each set of labels, and one dictionary for all of a request.

pub mod environment;
mod proto;

use std::io;

use prost::Message;

use super::series::{Export, Kind, Series, Stack};
use crate::table::Table;

pub const PATH: &str = "/v1development/profiles";

/// It is packed with gzip.
pub fn request(export: &Export, batch: &[Series]) -> io::Result<Vec<u8>> {
    let (mut strings, mut stacks) = (Table::starting_with(""), Table::starting_with(&[][..]));
    let mut resources = Vec::new();
    for together in batch.chunk_by(|one, next| one.labels == next.labels) {
        let mut profiles = Vec::new();
        for series in together {
            // Backends know a CPU profile by its counting samples, as the OpenTelemetry profiler's do.
            let (types, value): (_, fn(&Stack) -> u64) = match series.kind {
                Kind::Cpu => ([["samples", "count"], ["cpu", "nanoseconds"]], |stack| stack.count),
                Kind::OffCpu => ([["off_cpu", "nanoseconds"], ["", ""]], |stack| stack.weight),
                Kind::Wall => ([["wall", "nanoseconds"]; 2], |stack| stack.weight),
            };
            let [sample_type, period_type] =
                types.map(|[name, unit]| proto::ValueType { name: strings.number(name), unit: strings.number(unit) });
            let samples = series.stacks.iter().filter(|stack| value(stack) > 0);
            let samples =
                samples.map(|it| proto::Sample { stack: stacks.number(&it.frames[..]), values: vec![value(it)] });
            profiles.push(proto::Profile {
                sample_type,
                samples: samples.collect(),
                time_unix_nano: export.window.start_ns as u64,
                duration_nano: export.window.duration_ns,
                period_type,
                period: if series.kind == Kind::OffCpu { 0 } else { export.window.period },
                id: super::new_id()?.into(),
            });
        }
        profiles.retain(|profile| !profile.samples.is_empty());
        let attributes = together[0].labels.clone().into_iter().map(|(key, value)| proto::Attribute { key, value });
        let scope = proto::Scope { name: "bprof".into(), version: env!("CARGO_PKG_VERSION").into() };
        resources.push(proto::ResourceProfiles {
            resource: proto::Resource { attributes: attributes.collect() },
            scopes: vec![proto::ScopeProfiles { scope, profiles }],
        });
    }
    super::gzip(&proto::Request { resources, dictionary: dictionary(export, strings, &stacks.values) }.encode_to_vec())
}

fn dictionary<'a>(export: &Export<'a>, mut strings: Table<&'a str>, stacks: &[&[u32]]) -> proto::Dictionary {
    let [mut modules, mut functions] = [Table::starting_with(""), Table::starting_with("")];
    let mut frames = Table::starting_with(None);
    let stack = |stack: &&[u32]| proto::Stack { locations: stack.iter().map(|it| frames.number(Some(*it))).collect() };
    let stacks = stacks.iter().map(stack).collect();
    let mut location = |frame: u32| {
        let (name, module) = export.names[frame as usize];
        proto::Location {
            mapping: modules.number(module),
            lines: vec![proto::Line { function: functions.number(name) }],
        }
    };
    proto::Dictionary {
        stacks,
        locations: frames.values.into_iter().map(|frame| frame.map(&mut location).unwrap_or_default()).collect(),
        mappings: modules.values.into_iter().map(|module| proto::Mapping { file: strings.number(module) }).collect(),
        functions: functions.values.into_iter().map(|name| proto::Function { name: strings.number(name) }).collect(),
        strings: strings.values.into_iter().map(String::from).collect(),
        links: vec![()],
        attributes: vec![()],
    }
}

/// What a success says, if it has rejected some profiles or warns of something.
pub fn complaint(body: &[u8]) -> Option<String> {
    let proto::Status { number, message } = proto::Response::decode(body).ok()?.partial_success?;
    (number > 0 || !message.is_empty()).then(|| format!("it rejected {number} of its profiles: {message}"))
}

pub fn error_message(body: &[u8]) -> Option<String> {
    proto::Status::decode(body).ok().map(|status| status.message).filter(|message| !message.is_empty())
}
