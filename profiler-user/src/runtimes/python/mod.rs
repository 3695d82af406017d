//! CPython.

use super::Runtime;
use crate::units::Pid;

pub struct Python;

impl Runtime for Python {
    fn files(&self) -> &'static [&'static str] {
        &["python", "libpython"]
    }

    fn perf_map_remedy(&self, _: Pid) -> String {
        "start python with -X perf".into()
    }
}
