//! Node, and other programs that embed V8.

use super::Runtime;
use crate::units::Pid;

pub struct Node;

impl Runtime for Node {
    fn files(&self) -> &'static [&'static str] {
        &["node", "nodejs", "libnode.so"]
    }

    fn remedy_for_no_map(&self, _: Pid) -> String {
        "start node with --perf-basic-prof --interpreted-frames-native-stack".into()
    }

    fn keeps_frame_pointers(&self) -> bool {
        true
    }

    /// It marks the tier that compiled a function: `JS:*hot /app/a.js:1:13`.
    fn short_name(&self, entry: &str) -> Option<String> {
        let name = ["JS:", "LazyCompile:", "Function:"].iter().find_map(|kind| entry.strip_prefix(kind))?;
        let name = name.trim_start_matches(['~', '^', '+', '*', '\'']);
        Some(if name.starts_with(' ') { format!("(anonymous){name}") } else { name.into() })
    }
}
