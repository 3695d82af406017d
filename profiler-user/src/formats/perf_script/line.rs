//! The lines of `perf script`. `-F` can leave out any field, but not change their order or their widths:
//!
//! `COMM PID/TID [CPU] MISC DATE TIME_OF_DAY TIME: PERIOD EVENT: ... ADDRESS SYMBOL+OFFSET (MODULE) ...`

use std::sync::LazyLock;

use regex::Regex;

/// The columns that perf pads its numbers to.
const TID_WIDTH: usize = 5;
const PERIOD_WIDTH: usize = 10;
const TIME_WIDTH: usize = 13;
const ADDRESS_WIDTH: usize = 16;
/// The fields up to the event, with a name of eight words.
const MAX_LEADING_WORDS: usize = 16;

/// The line that begins a sample.
#[derive(Default)]
pub struct Header<'t> {
    pub comm: &'t str,
    pub tid: Option<u32>,
    pub time: Option<f64>,
    pub period: Option<u64>,
    pub event: Option<&'t str>,
    /// Where perf took no stack, the one frame is on this line.
    pub frame: Option<Frame<'t>>,
}

#[derive(Clone, Copy)]
pub struct Frame<'t> {
    pub address: u64,
    pub name: &'t str,
    /// `inlined` for a function that was.
    pub module: &'t str,
}

#[derive(Clone, Copy)]
struct Word<'t> {
    text: &'t str,
    start: usize,
    /// With the spaces before it, but for the one that ends the field before.
    width: usize,
}

fn words(line: &str) -> impl Iterator<Item = Word<'_>> {
    line.split_ascii_whitespace().scan(0, |field_start, text| {
        let start = text.as_ptr().addr() - line.as_ptr().addr();
        let end = start + text.len();
        Some(Word { text, start, width: end - std::mem::replace(field_start, end + 1) })
    })
}

impl<'t> Word<'t> {
    fn end(self) -> usize {
        self.start + self.text.len()
    }

    fn time(self) -> Option<f64> {
        let (seconds, fraction) = self.text.strip_suffix(':')?.split_once('.')?;
        (is_number(seconds) && is_number(fraction)).then(|| self.text.trim_end_matches(':').parse().ok())?
    }

    fn event(self) -> Option<&'t str> {
        self.text.strip_suffix(':').filter(|event| !event.is_empty())
    }

    /// A name is padded to the same width, and `dd` or `cc1` is no address.
    fn is_address(self) -> bool {
        let may_be_name = self.end() == ADDRESS_WIDTH && self.text.len() < 6 && !is_number(self.text);
        self.width >= ADDRESS_WIDTH && hex(self.text).is_some() && !may_be_name
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

fn without_offset(text: &str) -> &str {
    text.rsplit_once("+0x").filter(|(_, offset)| hex(offset).is_some()).map_or(text, |(rest, _)| rest)
}

/// What a line of a `--show-...-events` option says, from the name of its record on.
pub fn side_record(line: &str) -> Option<&str> {
    let word = words(line).take(MAX_LEADING_WORDS).find(|word| word.text.starts_with("PERF_RECORD_"))?;
    Some(&line[word.start..])
}

impl<'t> Header<'t> {
    /// Any text reads as some header, if only as a name. `has_modules` says whether the file's frames have any.
    pub fn parse(line: &'t str, has_modules: bool) -> Self {
        let mut leading: Vec<Word> = words(line).take(MAX_LEADING_WORDS).collect();
        let mut header = Self::default();
        let mut is_padded = true;
        let rest = if let Some(at) = leading.iter().position(|word| word.time().is_some()) {
            let mut later = leading.split_off(at).into_iter().peekable();
            let time = later.next();
            let period = later.next_if(|word| is_number(word.text) && !word.is_address());
            let event = later.next_if(|word| word.event().is_some());
            is_padded = time.is_some_and(|time| time.width >= TIME_WIDTH);
            (header.time, header.event) = (time.and_then(Word::time), event.and_then(Word::event));
            header.period = period.and_then(|period| period.text.parse().ok());
            event.or(period).or(time).map_or(0, |last| last.end() + 1)
        } else {
            // A name may end in a colon too, as in `tmux: server`, but then no number precedes it.
            let after_number = (1..leading.len())
                .find(|at| leading[*at].event().is_some() && is_number(leading[at - 1].text.trim_matches(['[', ']'])));
            let ends_fields = |word: &Word| {
                word.event().is_some() && after_number.is_none() || word.is_address() || word.text.contains('=')
            };
            let at = leading.iter().position(ends_fields).into_iter().chain(after_number).min();
            let next = leading.split_off(at.unwrap_or(leading.len())).first().copied();
            header.event = next.and_then(Word::event);
            let rest = next.filter(|_| header.event.is_some()).or(leading.last().copied());
            let period =
                leading.pop_if(|word| is_number(word.text) && (PERIOD_WIDTH..ADDRESS_WIDTH).contains(&word.width));
            header.period = period.and_then(|period| period.text.parse().ok());
            rest.map_or(0, |last| last.end() + 1)
        };
        header.take_task(line, leading, is_padded);
        header.frame = Frame::on_header(line.get(rest..).unwrap_or_default(), has_modules);
        header
    }

    /// Whether it has a field that no other kind of line has.
    pub fn is_certain(&self) -> bool {
        self.time.is_some() || self.event.is_some()
    }

    /// Takes the fields from the right, because the name at their left may hold anything.
    fn take_task(&mut self, line: &'t str, mut fields: Vec<Word<'t>>, is_padded: bool) {
        let has_only = |word: &Word, signs: &str| word.text.chars().all(|it| it.is_ascii_digit() || signs.contains(it));
        if let [.., date, time] = fields[..]
            && date.text.matches('-').count() == 2
            && has_only(&date, "-")
            && has_only(&time, ":.")
        {
            fields.truncate(fields.len() - 2);
        }
        fields.pop_if(|misc| {
            misc.text.chars().all(|it| "KUHGgMESp".contains(it)) && line[misc.end()..].starts_with("   ")
        });
        fields.pop_if(|cpu| cpu.text.starts_with('[') && has_only(cpu, "[]"));
        // A short number that is not padded is the end of a name, as in `Worker 7`.
        let is_tid = |word: &mut Word| has_only(word, "-/") && (!is_padded || word.width >= TID_WIDTH);
        self.tid =
            fields.pop_if(is_tid).map(|tid| tid.text.rsplit('/').next().and_then(|it| it.parse().ok()).unwrap_or(0));
        self.comm = fields.first().zip(fields.last()).map_or("", |(first, last)| &line[first.start..last.end()]);
    }
}

impl<'t> Frame<'t> {
    /// A line of a stack. It is indented with a tab, which an editor may have turned into spaces. One space comes
    /// before the address of a sample that has no stack.
    pub fn on_own_line(line: &'t str, has_modules: bool) -> Option<Self> {
        let address = words(line).next().filter(|it| line.starts_with('\t') || it.width > ADDRESS_WIDTH + 1)?;
        Self::parse(&line[address.start..], has_modules)
    }

    /// In what follows the event. The address of the data may come before it, and so may a tracepoint's text.
    fn on_header(rest: &'t str, has_modules: bool) -> Option<Self> {
        static LATER_FIELDS: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"\s(ABI:\d|ilen: |insn: |IPC: |0x[0-9a-f]+[/(]|\s+[0-9a-f]+( |$)|N/A$|[0-9]+[KMG]$)";
            Regex::new(pattern).expect("the pattern is valid")
        });
        let at = |word: Word<'t>| {
            let end = LATER_FIELDS.find_at(rest, word.end()).map_or(rest.len(), |later| later.start());
            Self::parse(&rest[word.start..end], has_modules).filter(|_| end > word.end())
        };
        let first = words(rest).next()?;
        let is_padded = |word: &Word| word.width >= ADDRESS_WIDTH && hex(word.text).is_some();
        let frames = words(rest).filter(is_padded).take(MAX_LEADING_WORDS).filter_map(at);
        let last = frames
            .filter(|frame| is_padded(&first) || !frame.module.is_empty() || !frame.name.contains([' ', '=']))
            .last();
        last.or_else(|| at(first).filter(|frame| !frame.module.is_empty()))
    }

    /// `ADDRESS [NAME[+0xOFFSET]] [(MODULE[+0xOFFSET])]`.
    pub fn parse(text: &'t str, has_modules: bool) -> Option<Self> {
        let text = text.trim();
        let (address, rest) = text.split_at(text.find(' ').unwrap_or(text.len()));
        let is_module =
            |(name, module): &(&str, &str)| has_modules || *module == "inlined" || without_offset(name) != *name;
        let (name, module) = split_module(rest).filter(is_module).unwrap_or((rest, ""));
        let name = Some(without_offset(name.trim())).filter(|name| !name.is_empty()).unwrap_or("[unknown]");
        Some(Self { address: hex(address)?, name, module: without_offset(module) })
    }
}

/// Splits off the parentheses at the end. Names and paths may both hold more of them.
fn split_module(text: &str) -> Option<(&str, &str)> {
    let inner = text.strip_suffix(')')?;
    let mut depth = 1;
    let opening = || {
        inner.bytes().rposition(|byte| {
            depth += i32::from(byte == b')') - i32::from(byte == b'(');
            depth == 0
        })
    };
    let start = inner.rfind(" (/").map(|space| space + 1).or_else(opening)?;
    Some((inner[..start].strip_suffix(' ')?, &inner[start + 1..]))
}
