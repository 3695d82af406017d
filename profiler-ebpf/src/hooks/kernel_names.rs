//! Names a kernel address, when user space runs it. `/proc/kallsyms` takes longer to read than a short recording
//! takes in all, and misses modules and BPF programs that are loaded later.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::generated::bpf_snprintf;
use aya_ebpf::macros::{btf_map, raw_tracepoint};
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::records::KernelName;

use crate::maps;

#[btf_map]
static KERNEL_NAME: Array<KernelName, 1> = Array::new();

static FORMAT: [u8; 4] = *b"%ps\0";

#[raw_tracepoint]
fn name_address(context: RawTracePointContext) -> i32 {
    let mut address: u64 = context.arg(0);
    if let Some(name) = maps::value(KERNEL_NAME.get_ptr_mut(0)) {
        // SAFETY: the helper writes within `name`, and reads one argument.
        unsafe { bpf_snprintf(name.as_mut_ptr().cast(), name.len() as u32, FORMAT.as_ptr().cast(), &mut address, 8) };
    }
    0
}
