//! Pyroscope's push API: each series is its labels and one pprof.

use std::io;

use prost::Message;

use super::series::{Export, Kind, Series};
use crate::formats::pprof::proto;
use crate::profile::labels;
use crate::table::Table;

pub const PATH: &str = "/push.v1.PusherService/Push";

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawSeries>,
}

#[derive(Message)]
struct RawSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes, tag = "1")]
    pprof: Vec<u8>,
    /// A UUID.
    #[prost(string, tag = "2")]
    id: String,
}

#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<proto::ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<proto::Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<proto::Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<proto::Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<proto::Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<proto::ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
}

pub fn request(export: &Export, batch: &[Series]) -> io::Result<Vec<u8>> {
    let raw = |series: &Series| {
        let name = match series.kind {
            Kind::Cpu => "process_cpu",
            Kind::OffCpu => "off_cpu",
            Kind::Wall => "wall",
        };
        // Without `__delta__`, some types are taken to count from the start of the process.
        let own = [("__name__", name), ("__delta__", "false")].into_iter();
        let all = own.chain(series.labels.iter().map(|(name, value)| (&**name, &**value)));
        let labels = all.map(|(name, value)| Label { name: labels::without_dots(name), value: value.into() }).collect();
        let id = format!("{:032x}", u128::from_ne_bytes(super::new_id()?));
        let id = [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &id[part]).join("-");
        let pprof = super::gzip(&pprof(export, series).encode_to_vec())?;
        Ok(RawSeries { labels, samples: vec![RawSample { pprof, id }] })
    };
    Ok(PushRequest { series: batch.iter().map(raw).collect::<io::Result<_>>()? }.encode_to_vec())
}

/// It has no labels, as each would multiply the series.
fn pprof(export: &Export, series: &Series) -> Pprof {
    let (mut strings, mut frames, mut modules) = (Table::starting_with(""), Table::default(), Table::default());
    let name = match series.kind {
        Kind::Cpu => "cpu",
        Kind::OffCpu => "off_cpu",
        Kind::Wall => "wall",
    };
    let [name, unit] = [name, "nanoseconds"].map(|text| strings.number(text));
    let samples = Vec::from_iter(series.stacks.iter().map(|stack| proto::Sample {
        locations: stack.frames.iter().map(|frame| frames.number(*frame) + 1).collect(),
        values: vec![stack.weight as i64],
        labels: Vec::new(),
    }));
    let (locations, functions) = Iterator::unzip((1..).zip(frames.values).map(|(id, frame)| {
        let ((name, module), lines) = (export.names[frame as usize], vec![proto::Line { function: id, number: 0 }]);
        let location = proto::Location { id, mapping: modules.number(module) + 1, address: 0, lines };
        (location, proto::Function { id, name: strings.number(name), ..Default::default() })
    }));
    let mapping =
        |(id, module)| proto::Mapping { id, path: strings.number(module), has_functions: true, ..Default::default() };
    Pprof {
        sample_types: vec![proto::ValueType { name, unit }],
        // The type is then the one that Pyroscope makes of OTLP's.
        period_type: Some(if series.kind == Kind::OffCpu {
            Default::default()
        } else {
            proto::ValueType { name, unit }
        }),
        period: if series.kind == Kind::OffCpu { 0 } else { export.window.period },
        time_nanos: export.window.start_ns,
        duration_nanos: export.window.duration_ns,
        mappings: (1..).zip(modules.values).map(mapping).collect(),
        strings: strings.values.into_iter().map(String::from).collect(),
        samples,
        locations,
        functions,
    }
}
