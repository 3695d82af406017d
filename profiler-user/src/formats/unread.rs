//! Formats that bprof knows and does not read. Their name, and a way on, help more than what a parser tripped over.

/// What a file starts with, text that it has near its start, what it is, and the remedy.
const KNOWN: &[(&[u8], &str, &str, &str)] = &[
    (b"{", "speedscope", "a speedscope profile", FOLDED),
    (b"{", "\"traceEvents\"", "a trace in Chrome's JSON format", FOLDED),
    (b"[", "\"ph\"", "a trace in Chrome's JSON format", FOLDED),
    (b"{", "\"callFrame\"", "a .cpuprofile of V8", "Record the process with bprof, or convert it to folded stacks"),
    (b"{", "\"meta\"", "a profile of the Firefox Profiler or samply", FOLDED),
    (b"{", "\"duration_us\"", "bprof's summary in JSON, which has no stacks", SAVED),
    (b"{", "\":", "JSON", FOLDED),
    (b"<", "<svg", "a picture in SVG", SAVED),
    (b"<", "<html", "a web page", SAVED),
    (b"\0\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0", "", "a CPU profile of gperftools", PPROF),
    (b"\0\0\0\0\x03\0\0\0\0\0\0\0", "", "a CPU profile of gperftools", PPROF),
    (b"heap profile:", "", "a heap profile of gperftools", PPROF),
    (b"heap_v2/", "", "a heap profile of jemalloc", "Convert it with `jeprof --collapsed`"),
    (b"FLR\0", "", "a recording of Java Flight Recorder", "Convert it with async-profiler's `jfrconv -o collapsed`"),
    (b"Nettrace", "", "a .nettrace of .NET", "Record the process with bprof, or convert it to folded stacks"),
    (b"gmon", "", "a gmon.out of gprof, which has no stacks", RECORD),
    (b"# callgrind format", "", "a profile of callgrind, which has no stacks", RECORD),
    (b"version: 1", "\nevents:", "a profile of callgrind, which has no stacks", RECORD),
    (b"\xfb", "<built-in method", "a profile of Python's cProfile, which has no stacks", RECORD),
    (b"SIMPLEPERF", "", "a report of simpleperf", "Convert the recording with its `stackcollapse.py`"),
    (b"DTiJ", "", "a jitdump, which has names and no samples", "bprof reads it by itself, when it names a recording"),
    (b"", "\n@[", "the output of bpftrace", "Convert it with `stackcollapse-bpftrace.pl`"),
    (b"@[", "", "the output of bpftrace", "Convert it with `stackcollapse-bpftrace.pl`"),
    (b"#", "# Overhead", "the text of `perf report`", PERF),
    (b"#", "# Children", "the text of `perf report`", PERF),
    (b"\x7fELF", "", "a program or a library", "To profile a program, run `bprof oncpu PROGRAM`"),
    (b"PK\x03\x04", "", "a zip archive", UNPACK),
    (b"\x28\xb5\x2f\xfd", "", "compressed with zstd", UNPACK),
    (b"\xfd7zXZ\0", "", "compressed with xz", UNPACK),
    (b"BZh", "1AY&SY", "compressed with bzip2", UNPACK),
];
const FOLDED: &str = "Have the tool write folded stacks or pprof";
const SAVED: &str = "Give bprof the saved profile, which ends in .pb.gz";
const PPROF: &str = "Convert it with `pprof -proto PROGRAM FILE`";
const RECORD: &str = "Record the program with `bprof oncpu`";
const PERF: &str = "Give bprof the perf.data, or the output of `perf script`";
const UNPACK: &str = "Unpack it first";

/// For a file that no reader took.
pub fn explain(bytes: &[u8]) -> Option<String> {
    const NEAR: usize = 64 << 10;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    // speedscope's mark may be its last key.
    let edges =
        [&bytes[..bytes.len().min(NEAR)], &bytes[bytes.len().saturating_sub(NEAR)..]].map(String::from_utf8_lossy);
    let (.., what, remedy) = KNOWN
        .iter()
        .find(|(start, text, ..)| bytes.starts_with(start) && edges.iter().any(|edge| edge.contains(text)))?;
    Some(format!("it is {what}, and bprof does not read that. {remedy}"))
}
