//! All that one file says about unwinding its code. Each part is parsed when it is first needed.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use object::{Object, ObjectSection};
use profiler_common::arch::Rule;

use super::cfi::Cfi;
use super::expression::Computed;
use crate::arch::{self, Span, derive, go, idioms};
use crate::process::{Binary, VDSO};
use crate::units::ElfAddress;

#[derive(Debug)]
pub struct UnwindInfo {
    binary: Arc<Binary>,
    stated: OnceLock<Stated>,
    call_targets: OnceLock<Vec<u64>>,
    embeds_v8: OnceLock<bool>,
}

#[derive(Debug)]
struct Stated {
    cfi: Vec<Cfi>,
    /// The program's first instructions, which the dynamic loader and musl leave without a rule; and stubs without one.
    fixed: Vec<Span>,
}

impl UnwindInfo {
    pub fn new(binary: Arc<Binary>) -> Self {
        Self { binary, stated: OnceLock::new(), call_targets: OnceLock::new(), embeds_v8: OnceLock::new() }
    }

    pub fn binary(&self) -> &Arc<Binary> {
        &self.binary
    }

    /// Whether its instructions are this machine's. Those of a file from another one cannot be followed.
    pub fn is_native(&self) -> bool {
        self.binary.segments().machine == arch::ELF_MACHINE
    }

    /// Each rule with its first address, ascending from `range.start`. Gaps are `Rule::UNKNOWN`.
    pub fn rules_in(&self, range: Range<u64>) -> Vec<(u64, Rule)> {
        let mut rules: Vec<(u64, Rule)> = Vec::new();
        let mut push = |address, rule| {
            if rules.last().is_none_or(|(_, last)| *last != rule) {
                rules.push((address, rule));
            }
        };
        let mut covered = range.start;
        for (span, rule) in self.spans(&range) {
            let span = span.start.max(covered)..span.end.min(range.end);
            if !span.is_empty() {
                if covered < span.start {
                    push(covered, Rule::UNKNOWN);
                }
                push(span.start, rule);
                covered = span.end;
            }
        }
        if covered < range.end {
            push(covered, Rule::UNKNOWN);
        }
        rules
    }

    /// Where the function that holds `address` begins, as far as that shows without symbols.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        let stated = self.described_before(address);
        if let Some(function) = stated.as_ref().filter(|function| function.contains(&address)) {
            return Some(function.start);
        }
        let sweep = || derive::call_targets(self.binary.bytes(), self.binary.segments());
        let targets = self.call_targets.get_or_init(|| if self.is_native() { sweep() } else { Vec::new() });
        let target = *targets[..targets.partition_point(|target| *target <= address)].last()?;
        stated.is_none_or(|function| function.end <= target).then_some(target)
    }

    /// The last function with unwind information that starts at or before `address`.
    pub fn described_before(&self, address: u64) -> Option<Range<u64>> {
        let file = self.binary.bytes();
        let from_cfi =
            self.stated().cfi.iter().filter_map(|cfi| cfi.function_before(file, self.binary.segments(), address));
        from_cfi.chain(self.binary.go_function(address).map(|it| it.addresses)).max_by_key(|function| function.start)
    }

    /// The function with unwind information that holds `address`.
    pub fn described_at(&self, address: u64) -> Option<Range<u64>> {
        self.described_before(address).filter(|function| function.contains(&address))
    }

    /// Fills a buffer with the code at an address, and says how many bytes there were.
    pub(super) fn reader(&self) -> impl Fn(u64, &mut [u8]) -> usize {
        |address, into| {
            let bytes = self.binary.bytes_at(address);
            let length = bytes.len().min(into.len());
            into[..length].copy_from_slice(&bytes[..length]);
            length
        }
    }

    pub(super) fn rule_at(&self, address: u64) -> Rule {
        self.rules_in(address..address.saturating_add(1)).first().map_or(Rule::UNKNOWN, |(_, rule)| *rule)
    }

    pub(super) fn computed_at(&self, address: u64) -> Option<Computed> {
        self.stated().cfi.iter().find_map(|cfi| cfi.computed(self.binary.bytes(), self.binary.segments(), address))
    }

    /// V8's built-in routines lie in the file without unwind information, and keep frame pointers like its JIT code.
    pub(super) fn embeds_v8(&self) -> bool {
        *self.embeds_v8.get_or_init(|| {
            let exports = self.binary.elf().and_then(|elf| elf.section_by_name(".dynstr")?.data().ok());
            exports.is_some_and(|names| names.windows(7).any(|name| name == b"\0_ZN2v8"))
        })
    }

    /// Whether the address may lie in one of those.
    pub fn is_v8_routine(&self, address: ElfAddress) -> bool {
        self.embeds_v8() && self.described_at(address.0).is_none()
    }

    fn stated(&self) -> &Stated {
        self.stated.get_or_init(|| {
            let (binary, segments) = (&self.binary, self.binary.segments());
            // Go's `.debug_frame` repeats its table, without the flags that say where that is wrong.
            let debug_frame =
                binary.elf().filter(|_| binary.go().is_none()).and_then(|elf| Cfi::debug_frame(&elf, segments));
            let cfi = Cfi::eh_frame(binary.bytes(), segments).into_iter().chain(debug_frame).collect();
            let mut fixed = vec![(idioms::program_entry(binary.bytes_at(segments.entry), segments.entry), Rule::ENTRY)];
            let is_vdso = binary.path() == VDSO;
            if let Some(elf) = binary.elf()
                && let Some(section) = elf.section_by_name(if is_vdso { ".text" } else { ".plt" })
            {
                let spans = if is_vdso { idioms::vdso_spans } else { idioms::plt_spans };
                fixed.extend(spans(section.data().unwrap_or_default(), section.address()));
            }
            Stated { cfi, fixed }
        })
    }

    /// Ascending by their starts.
    fn spans(&self, range: &Range<u64>) -> Vec<Span> {
        let (stated, file) = (self.stated(), self.binary.bytes());
        let touches = |(span, _): &&Span| span.start < range.end && range.start < span.end;
        let mut spans: Vec<Span> = stated.fixed.iter().filter(touches).cloned().collect();
        let fixed = spans.len();
        if let Some(table) = self.binary.go() {
            let mut covered = 0;
            // One byte more, for a signal trampoline that begins just after the range.
            for function in table.functions_in(file, range.start..range.end.saturating_add(1)) {
                if covered <= function.addresses.start && !function.addresses.is_empty() {
                    covered = function.addresses.end;
                    go::append_spans(&function, self.binary.bytes_at(function.addresses.start), &mut spans);
                }
            }
        }
        for cfi in &stated.cfi {
            cfi.spans(file, self.binary.segments(), range, &mut spans);
        }
        // Each new thread's first stack lies there, and would have to be copied.
        let is_continued = |index: usize| spans.get(index + 1).is_some_and(|next| next.0.start == spans[index].0.end);
        let ends = (0..spans.len()).filter(|index| !is_continued(*index)).map(|index| spans[index].0.end);
        let is_covered = spans[fixed..].iter().any(|(span, _)| span.contains(&range.start));
        let ends = ends.chain((!is_covered).then(|| self.described_before(range.start)).flatten().map(|it| it.end));
        let clones: Vec<Span> = ends.filter_map(|end| idioms::end_of_clone(self.binary.bytes_at(end), end)).collect();
        spans.extend(clones);
        spans.sort_by_key(|(span, _)| span.start);
        spans
    }
}
