//! Which lines and instructions of a function are hot.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::page::shorten;
use super::units;
use crate::profile::analysis::{Analysis, printable, ranked, total};
use crate::profile::{CodeKind, Function, Location, LocationId, Module, Profile, State, Unit};
use crate::symbols::Instruction;

const HOTTEST_LINES: usize = 8;
/// How many lines of source are shown on either side of one that has weight.
const CONTEXT_LINES: u64 = 5;

/// The weight at an instruction itself, and in what it calls.
type Weights = [u64; 2];

/// A function, and its weight by address; or by line, if an interpreter runs it.
pub struct Heat<'p> {
    pub profile: &'p Profile,
    name: &'p str,
    /// Of a function that an interpreter runs.
    file: &'p str,
    pub module: &'p Module,
    weights: BTreeMap<u64, Weights>,
    /// Of the stacks that the function is on, and of all.
    total: u64,
    whole: u64,
}

pub struct Annotation {
    pub lines: Vec<String>,
    pub hottest: usize,
}

impl<'p> Heat<'p> {
    /// Without a name, the function with the most weight of its own. Of namesakes in several modules, the heaviest.
    pub fn of(analysis: &Analysis<'p>, name: Option<&str>, module: Option<&str>) -> Result<Self> {
        let (profile, samples) = (analysis.profile, analysis.shown());
        let fits = |function: &Function| {
            let home = &profile[function.module];
            name.map_or(has_listing(home.kind), |name| function.is_called(name, home.kind))
                && module.is_none_or(|module| home.path == module || home.file_name() == module)
        };
        let functions = |location: LocationId| profile[location].lines.iter().map(|line| &profile[line.function]);
        let is_interpreted = |function: &Function| profile[function.module].kind.is_language();
        let file_of = |function: &'p Function| if is_interpreted(function) { &*function.file } else { "" };
        let innermost_fitting = samples.iter().filter_map(|sample| {
            let fitting =
                profile.stacks.innermost_first(sample.trace.stack).flat_map(functions).filter(|each| fits(each));
            // The time in a library is a language's line's too.
            let function = fitting.min_by_key(|each| !is_interpreted(each))?;
            Some(((&*function.name, function.module, file_of(function)), sample.weight))
        });
        let ((name, module, file), _) =
            ranked(innermost_fitting).first().copied().with_context(|| not_found(profile, name))?;
        ensure!(has_listing(profile[module].kind), "{name} is kernel or JIT code, whose instructions are not recorded");

        let mut heat = Self {
            profile,
            name,
            file,
            module: &profile[module],
            weights: BTreeMap::new(),
            total: 0,
            whole: total(&samples),
        };
        for sample in samples {
            // In a recursion, the innermost frame takes the weight: so the shares add up to 100%.
            let mut locations = profile.stacks.innermost_first(sample.trace.stack).enumerate();
            let is_ours = |it: &'p Function| (&*it.name, it.module, file_of(it)) == (name, module, file) && fits(it);
            if let Some((depth, location)) = locations.find(|(_, location)| functions(*location).any(is_ours)) {
                let in_callee = depth > 0 || sample.state != State::Running;
                let Location { address, lines } = &profile[location];
                let line = lines.iter().rfind(|line| is_ours(&profile[line.function])).map_or(0, |line| line.number);
                let place = if heat.module.kind.is_language() { line.into() } else { *address };
                heat.weights.entry(place).or_default()[usize::from(in_callee)] += sample.weight;
                heat.total += sample.weight;
            }
        }
        match heat.module.kind {
            _ if heat.addresses() != [0] => {}
            CodeKind::Java => bail!(
                "the JVM did not say at which lines {name} was: start it with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints"
            ),
            CodeKind::JavaScript => bail!("V8 keeps the lines only of optimised code, and {name} was not optimised"),
            _ => bail!("the profile holds no addresses for {name}: record it with bprof"),
        }
        Ok(heat)
    }

    pub fn addresses(&self) -> Vec<u64> {
        self.weights.keys().copied().collect()
    }

    fn at(&self, instruction: &Instruction) -> Weights {
        let inside = self.weights.range(instruction.address..instruction.address.saturating_add(instruction.length));
        inside.fold([0, 0], |sum, (_, weights)| [sum[0] + weights[0], sum[1] + weights[1]])
    }

    fn columns(&self, weights: Weights) -> String {
        let share =
            |weight| if weight == 0 { String::new() } else { format!("{:.1}%", units::percent(weight, self.total)) };
        format!("{:>7}{:>8}", share(weights[0]), share(weights[1]))
    }

    fn title(&self, function: &str) -> String {
        let (size, share) = (units::weight(self.total, &self.profile.unit), units::share(self.total, self.whole));
        format!("{function}: {size}, {share} of the profile")
    }

    /// As `annotate`, for a function that an interpreter runs.
    pub fn annotate_source(&self, read: impl Fn(&str) -> Result<Vec<String>>) -> Annotation {
        let mut lines = vec![self.title(self.name)];
        let source = read(self.file).inspect_err(|error| lines.push(format!("{error:#}"))).unwrap_or_default();
        lines.extend([String::new(), format!("   self   calls   line  {}", self.file)]);
        let around =
            |line: &u64| line.saturating_sub(CONTEXT_LINES).max(1)..=(line + CONTEXT_LINES).min(source.len() as u64);
        let numbers: BTreeSet<u64> = self.weights.keys().flat_map(around).chain(self.addresses()).collect();
        let mut hottest = (0, 0);
        for &number in &numbers {
            let weights = self.weights.get(&number).copied().unwrap_or_default();
            let text = source.get((number as usize).wrapping_sub(1)).map_or("", String::as_str).replace('\t', "    ");
            hottest = hottest.max((weights[0] + weights[1], lines.len()));
            let shown = if number == 0 { "?".into() } else { number.to_string() };
            lines.push(format!("{}  {shown:>5}  {}", self.columns(weights), shorten(&text, 160)));
            lines.extend(
                (!numbers.contains(&(number + 1)) && numbers.last() != Some(&number)).then(|| format!("{:>22}", "…")),
            );
        }
        Annotation::new(&lines, hottest.1)
    }

    /// `read` gives the lines of a source file, or why it cannot.
    pub fn annotate(&self, instructions: &[Instruction], read: impl Fn(&str) -> Result<Vec<String>>) -> Annotation {
        // Where the function is inlined, the rest of its host is left out.
        let own = instructions.iter().filter_map(|instruction| {
            let origin = instruction.origins.iter().find(|(name, ..)| name == self.name);
            let weights = self.at(instruction);
            let place = origin.map_or(("", 0), |(_, file, line)| (&**file, *line));
            (origin.is_some() || weights != [0, 0]).then_some((instruction, place, weights))
        });
        let own: Vec<_> = own.collect();
        let (mut sources, mut by_line) = (BTreeMap::new(), FxHashMap::<_, Weights>::default());
        for (_, place, weights) in own.iter().filter(|(_, (file, line), _)| !file.is_empty() && *line > 0) {
            sources.entry(place.0).or_insert_with(|| read(place.0));
            let sum = by_line.entry(*place).or_default();
            *sum = [sum[0] + weights[0], sum[1] + weights[1]];
        }
        let source = |(file, line): (&str, u32)| {
            let text = sources[file].as_ref().ok().and_then(|lines| lines.get(line as usize - 1));
            let name = file.rsplit('/').next().unwrap_or(file);
            format!("{name}:{line}  {}", shorten(&text.map_or("", |text| text.trim()).replace('\t', " "), 160))
        };

        let mut lines = vec![self.title(&format!("{} in {}", self.name, self.module.file_name()))];
        if self.profile.unit == Unit::Nanoseconds {
            lines.push("A sample tends to land on the instruction after the slow one.".into());
        }
        if sources.is_empty() {
            lines.push("There are no source lines: build with -g, or install the debug symbols.".into());
        }
        lines.extend(sources.values().filter_map(|source| Some(format!("{:#}", source.as_ref().err()?))));
        let hot = ranked(by_line.iter().map(|(place, weights)| (*place, weights[0] + weights[1])));
        if !hot.is_empty() {
            lines.extend([String::new(), "   self   calls  hottest lines".into()]);
            let hot = hot.iter().take(HOTTEST_LINES).filter(|(_, weight)| *weight > 0);
            lines.extend(hot.map(|(place, _)| format!("{}  {}", self.columns(by_line[place]), source(*place))));
        }

        lines.extend([String::new(), "   self   calls  instructions".into()]);
        let mut hottest = (0, 0);
        for run in own.chunk_by(|a, b| a.1 == b.1) {
            lines.extend(by_line.contains_key(&run[0].1).then(|| format!("{:17}{}", "", source(run[0].1))));
            for (instruction, _, weights) in run {
                hottest = hottest.max((weights[0] + weights[1], lines.len()));
                let inlined = instruction.origins.last().filter(|(name, ..)| name != self.name);
                let inlined = inlined.map(|(name, ..)| format!("  # inlined {name}")).unwrap_or_default();
                lines.push(format!(
                    "{}  {:>8x}  {}{inlined}",
                    self.columns(*weights),
                    instruction.address,
                    instruction.text
                ));
            }
        }
        Annotation::new(&lines, hottest.1)
    }
}

impl Annotation {
    fn new(lines: &[String], hottest: usize) -> Self {
        Self { lines: lines.iter().map(|line| printable(line).trim_end().into()).collect(), hottest }
    }
}

fn has_listing(kind: CodeKind) -> bool {
    kind == CodeKind::Native || kind.is_language()
}

fn not_found(profile: &Profile, name: Option<&str>) -> String {
    let Some(name) = name else { return "the profile has no samples in a program's own code".into() };
    let similar =
        profile.functions.iter().map(|function| &*function.name).filter(|each| each.contains(name) && *each != name);
    let similar: Vec<_> = similar.collect::<BTreeSet<_>>().into_iter().take(5).collect();
    let hint = if similar.is_empty() {
        "`bprof report` lists the functions".into()
    } else {
        format!("there is {}", similar.join(", "))
    };
    format!("no sample is in a function named {name}: {hint}")
}
