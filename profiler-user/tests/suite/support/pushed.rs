//! Reads what is pushed to Pyroscope: the request by its schema, and each profile with Go's pprof.

use std::collections::BTreeMap;

use prost::Message;

use super::{Folded, Lab};

/// Each of the API's messages is one or two fields of bytes.
#[derive(Message)]
struct Fields {
    #[prost(bytes, repeated, tag = "1")]
    first: Vec<Vec<u8>>,
    #[prost(bytes, repeated, tag = "2")]
    second: Vec<Vec<u8>>,
}

/// The labels and the pprof of each series.
pub fn pushed(body: &[u8]) -> Vec<(BTreeMap<String, String>, Vec<u8>)> {
    let fields = |bytes: &[u8]| Fields::decode(bytes).unwrap();
    let series = |series: &Vec<u8>| {
        let Fields { first: labels, second: samples } = fields(series);
        let labels =
            labels.iter().map(|label| fields(label)).map(|it| (super::text(&it.first[0]), super::text(&it.second[0])));
        let Fields { first: mut pprof, second: id } = fields(&samples[0]);
        assert_eq!((samples.len(), id[0].len()), (1, 36));
        (labels.collect(), pprof.remove(0))
    };
    fields(body).first.iter().map(series).collect()
}

impl Lab {
    /// Its type, and its stacks in nanoseconds.
    pub fn read_with_pprof(&self, pprof: &[u8]) -> (String, Folded) {
        self.put("pushed.pb.gz", pprof);
        let traces = self.run(&["go", "tool", "pprof", "-traces", "-unit=ns", "-symbolize=none", "pushed.pb.gz"]);
        let mut parts = traces.split("-----------+").map(|part| part.split_once('\n').unwrap().1.trim());
        parts.next();
        let stack = |part: &str| {
            let (weight, frames) = part.split_once("ns ").unwrap();
            (frames.lines().rev().map(|frame| frame.trim().to_owned()).collect(), weight.parse().unwrap())
        };
        let kind = traces.lines().find_map(|line| line.strip_prefix("Type: ")).unwrap();
        (kind.into(), Folded(parts.filter(|part| !part.is_empty()).map(stack).collect()))
    }
}
