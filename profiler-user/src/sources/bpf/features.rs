//! What the programs need of a kernel, as its BTF shows it. The version says nothing: RHEL 9 has it all under 5.14.

use super::btf::Btf;
use crate::sources::checks::Obstacle;

/// The kernel declares a type for each helper that it has.
const HELPERS: [&str; 5] =
    ["bpf_task_storage_get", "bpf_snprintf", "bpf_task_pt_regs", "bpf_loop", "bpf_copy_from_user_task"];

pub fn lacking(btf: &Btf) -> Vec<&'static str> {
    let helpers = HELPERS.map(|helper| (helper, btf.has_typedef(&format!("btf_{helper}"))));
    let others = [
        ("prev_state in sched_switch", btf.tracepoint_arguments("sched_switch") >= Some(4)),
        // It lets a sample add to a map, and came along with the guard against a hook's recursion.
        ("the BPF memory allocator", btf.bit_offset("bpf_mem_alloc").is_some()),
    ];
    helpers.into_iter().chain(others).filter(|(_, is_there)| !is_there).map(|(name, _)| name).collect()
}

pub fn obstacle(lacking: &str) -> Obstacle {
    Obstacle {
        cause: format!("this kernel lacks {lacking}, which the BPF programs need"),
        for_now: None,
        for_good: "boot Linux 6.1.36 or later, or a kernel to which its BPF has been ported back".into(),
    }
}
