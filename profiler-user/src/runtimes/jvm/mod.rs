//! HotSpot.

use super::Runtime;
use crate::units::Pid;

pub struct Jvm;

impl Runtime for Jvm {
    fn files(&self) -> &'static [&'static str] {
        &["libjvm.so"]
    }

    fn remedy_for_no_map(&self, pid: Pid) -> String {
        format!(
            "run `jcmd {pid} Compiler.perfmap` before the recording ends, or start java with \
             -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer"
        )
    }

    fn remedy_for_unlisted_code(&self, _: Pid) -> Option<String> {
        Some("it has only the code that the JVM held when it was written".into())
    }

    fn lists_all_at_once(&self) -> bool {
        true
    }

    /// It spells out the signature: `long Spin.leaf(int)`.
    fn short_name(&self, entry: &str) -> Option<String> {
        let (result, method) = entry.strip_suffix(')')?.split_once('(')?.0.split_once(' ')?;
        (!result.contains(':') && method.contains('.') && !method.contains(' ')).then(|| method.into())
    }
}
