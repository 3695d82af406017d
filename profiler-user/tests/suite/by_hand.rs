//! Code and stacks that are made by hand: wrong unwind tables, fibers, exceptions, and code that was moved.

use crate::support::{CPU_SLACK, Folded, INCOMPLETE, Lab, most, near};

const KERNELS: [&str; 5] = ["says_nothing", "says_too_little", "errs_late", "finds_data", "finds_zero"];

/// The weight of the stacks that end in exactly these frames, but for interrupts, and have no mark.
fn ending_in(folded: &Folded, frames: &[&str]) -> u64 {
    let is_it = |stack: &[String]| {
        let own = stack.iter().rev().skip_while(|it| it.ends_with("_[k]"));
        own.take(frames.len()).eq(frames.iter().rev()) && !stack.iter().any(|it| it == "[incomplete]")
    };
    folded.0.iter().filter(|(stack, _)| is_it(stack)).map(|(_, weight)| weight).sum()
}

#[test]
fn a_wrong_table_is_mended_and_gives_no_false_caller() {
    let lab = Lab::new();
    let program = lab.build("by_hand.c", &[]);
    // Where the kernel has the table already, the stacks until the next look at the ring are cut.
    for (scenario, unwind, share) in [("at once", "user", 0.99), ("later", "kernel", 0.0)] {
        let folded = lab.record(&["oncpu", "--unwind", unwind, "--", &program, scenario]).folded;
        for kernel in KERNELS {
            let (all, mended) = (folded.under(&[kernel]), ending_in(&folded, &["main", "caller", kernel]));
            near(kernel, all, 200_000, CPU_SLACK);
            assert!(
                mended > 0 && all - mended - folded.under(&[INCOMPLETE, kernel]) <= all / 50,
                "{kernel}: {folded:?}"
            );
            assert_eq!(folded.under(&["earlier|helper", kernel]), 0);
            most(kernel, mended, all, share);
        }
    }
}

#[test]
fn a_table_that_claims_an_entry_or_hides_a_frame_pointer_is_mended() {
    let lab = Lab::new();
    let program = lab.build("by_hand.c", &["-fno-omit-frame-pointer"]);
    let folded = lab.record(&["oncpu", "--unwind", "user", "--", &program, "pointers"]).folded;
    for kernel in ["claims_entry", "hides_pointer"] {
        most(kernel, ending_in(&folded, &["main", "caller", kernel]), folded.under(&[kernel]), 0.99);
    }
}

#[test]
fn a_switch_of_contexts_has_one_of_their_stacks_or_a_mark() {
    let lab = Lab::new();
    let folded = lab.record(&["oncpu", "--", &lab.build("by_hand.c", &[]), "contexts"]).folded;
    let whole = folded.under(&["_start", "switch_contexts", "swapcontext"])
        + folded.under(&["__start_context", "yield_forever", "swapcontext"]);
    let all = folded.under(&["swapcontext"]);
    most("whole", whole, all, 0.8);
    most("whole or marked", whole + folded.under(&[INCOMPLETE, "swapcontext"]), all, 1.0);
}

#[test]
fn a_fiber_that_reaches_its_own_entry_is_complete() {
    let lab = Lab::new();
    let program = lab.build("by_hand.c", &[]);
    for (scenario, entry) in [("null", &[][..]), ("planted", &[]), ("trampoline", &["trampoline"])] {
        let folded = lab.record(&["oncpu", "--", &program, scenario]).folded;
        most(scenario, ending_in(&folded, &[&["by_hand"], entry, &["fiber", "work"]].concat()), folded.total(), 0.9);
    }
}

#[test]
fn a_throw_gives_no_false_stack_and_no_false_remedy() {
    let lab = Lab::new();
    let recording = lab.record(&["oncpu", "-F", "5000", "--", &lab.build_as("throws", "g++", "throws.cc", &[])]);
    let folded = &recording.folded;
    let unwinding = folded.under(&["_Unwind_RaiseException"]) - folded.under(&[INCOMPLETE, "_Unwind_RaiseException"]);
    most("from the entry", folded.under(&["_start", "main", "catcher", "_Unwind_RaiseException"]), unwinding, 1.0);
    most("complete", folded.total() - folded.under(&[INCOMPLETE]), folded.total(), 0.95);
    assert!(!recording.screen().contains("no unwind information"), "{}", recording.screen());
}

#[test]
fn a_caller_that_frame_pointers_pass_over_is_marked() {
    let lab = Lab::new();
    let program = lab.build("by_hand.c", &["-fno-omit-frame-pointer"]);
    let folded = lab.record(&["oncpu", "--call-graph", "fp", "--", &program]).folded;
    most("marked", folded.under(&["main", INCOMPLETE, "says_nothing"]), folded.under(&["says_nothing"]), 0.99);
}

#[test]
fn text_that_was_moved_to_anonymous_memory_keeps_its_names() {
    let lab = Lab::new();
    for flags in [&[][..], &["-no-pie"], &["-Wl,-z,noseparate-code"]] {
        let program = lab.build("moved.c", flags);
        let running = lab.start(&[&program, "serve"]);
        let attached = lab.record(&["oncpu", "-p", &running.pid, "-d", "0.3"]).folded;
        drop(running);
        for folded in [attached, lab.record(&["oncpu", "--", &program]).folded] {
            most("named", folded.under(&["_start", "main", "spin"]), folded.total(), 0.9);
        }
    }
}

#[test]
fn an_image_inside_another_file_is_named_and_unwound() {
    let lab = Lab::new();
    let program = lab.build("moved.c", &[]);
    lab.put("inner.c", "void inner(void) { for (volatile int i = 0; i < 100000; i++) {} }");
    lab.sh("gcc -O2 -shared -nostdlib -Wl,-e,inner inner.c -o inner.so");
    for outer in ["/dev/zero", "moved"] {
        lab.sh(&format!("head -c 65536 {outer} >bundle; truncate -s 65536 bundle; cat inner.so >>bundle"));
        let folded = lab.record(&["oncpu", "--", &program, "embedded", "bundle", "65536"]).folded;
        most(outer, folded.under(&["_start", "main", "run_embedded", "inner"]), folded.total(), 0.9);
    }
}
