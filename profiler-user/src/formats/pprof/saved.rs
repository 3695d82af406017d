//! Reads a profile that bprof saved. Every index is checked here, so that no view has to.

use anyhow::{Context, Result, bail, ensure};

use super::extension::{self, Extension};
use super::proto::{self, field};
use super::read::{DAMAGED, File, missing};
use super::{v1, v2, v3};
use crate::formats::import::Importer;
use crate::formats::limits;
use crate::profile::{
    FunctionId, IdentityId, Lengths, LengthsId, Line, LocationId, ObjectId, Profile, Sample, Span, SpanRange, StackId,
    Stall, State, Timeline, Trace,
};

pub fn extension(file: &File) -> Result<Option<Extension>> {
    let mut comments = file.comments.iter().filter_map(|comment| file.text(*comment).ok());
    let Some(comment) = comments.find_map(|comment| comment.strip_prefix(extension::PREFIX)) else { return Ok(None) };
    let (version, json) = comment.split_once(' ').context(DAMAGED)?;
    match version.parse().context(DAMAGED)? {
        ..=v1::VERSION => v1::read(json).map(Some).context(DAMAGED),
        v2::VERSION => v2::read(json).map(Some).context(DAMAGED),
        v3::VERSION..=extension::VERSION => v3::read(json).map(Some).context(DAMAGED),
        version => bail!("it has format {version}, which only a newer bprof reads: upgrade"),
    }
}

/// None if the tables are no longer those that the extension describes.
pub fn read(file: &File, mut extension: Extension, mut importer: Importer) -> Result<Option<Profile>> {
    if !read_code(file, &extension, &mut importer)? {
        return Ok(None);
    }
    let depths = read_side_stacks(&extension, &mut importer.profile)?;
    check_references(&extension, depths.len())?;
    let names = extension.identities.iter().flat_map(|identity| [&identity.process_name, &identity.thread_name]);
    let names = names.chain(extension.objects.iter().map(|object| &object.name));
    for labels in &extension.labels {
        limits::check("labels of one thread", labels.len(), limits::LABELS)?;
    }
    let names = names.chain(extension.labels.iter().flatten().flat_map(|(key, value)| [key, value]));
    for name in names.chain(extension.syscalls.iter().map(|call| &call.name)) {
        limits::check("bytes in one name", name.len(), limits::NAME_BYTES)?;
    }
    for hint in importer.profile.modules.iter().flat_map(|module| &module.unnamed_hint) {
        limits::check("bytes in one hint", hint.len(), limits::HINT_BYTES)?;
    }
    importer.profile.identities = std::mem::take(&mut extension.identities);

    let (mut locations, mut lengths_taken) = (Vec::new(), 0);
    for sample in file.messages::<proto::Sample>(field::SAMPLE) {
        let sample = sample?;
        let label = |key| sample.labels.iter().find(|label| file.text(label.key).is_ok_and(|text| text == key));
        let Some(&(identity, state, truncation)) = entry(&extension.contexts, label(extension::CONTEXT_LABEL))? else {
            return Ok(None);
        };
        let [count @ (0..), weight @ (0..)] = sample.values[..] else { return Ok(None) };
        let waker = entry(&extension.wakers, label(extension::WAKER_LABEL))?.copied();
        let cause = entry(&extension.causes, label(extension::CAUSE_LABEL))?.copied();
        let object = label(extension::OBJECT_LABEL);
        entry(&extension.objects, object)?;
        let object = object.map(|label| ObjectId(label.number as u32 - 1));
        let lengths = label(extension::LENGTHS_LABEL).map(|label| {
            lengths_taken += usize::from(label.number == 1);
            LengthsId((lengths_taken as u32).wrapping_sub(1))
        });
        if lengths.is_some_and(|id| id.0 as usize >= extension.lengths.len()) {
            return Ok(None);
        }
        for trace in waker.map(|waker| waker.trace).into_iter().chain(cause.map(|cause| cause.trace)) {
            importer.charge(depths[trace.stack.number()])?;
        }
        let real = sample.locations.iter().rev().filter(|id| (1..=extension.locations as u64).contains(id));
        locations.clear();
        locations.extend(real.map(|id| LocationId(*id as u32 - 1)));
        ensure!(sample.locations.len() <= locations.len() + 1, missing("location"));
        let trace = Trace { stack: importer.stack(&locations)?, truncation };
        let is_idle = label(extension::IDLE_LABEL).map(|label| label.number == 2);
        let (weight, count) = (weight as u64, count as u64);
        let sample = Sample::new(identity, trace, state, weight, count);
        importer.sample(Sample { waker, object, lengths, cause, is_idle, ..sample })?;
    }
    // Another tool has dropped samples, and the lengths would be the wrong ones'.
    if lengths_taken != extension.lengths.len() {
        importer.profile.samples.iter_mut().for_each(|sample| sample.lengths = None);
    }
    restore_single_lengths(&mut extension.lengths, &importer.profile.samples);
    if let Some((timeline, ranges)) = extension.timeline.take() {
        restore_timeline(timeline, &ranges, file.number(field::DURATION_NANOS), &mut importer.profile)?;
    }
    importer.profile.unanswered = std::mem::take(&mut extension.unanswered).into_iter().collect();
    let Extension {
        mode,
        unit,
        target,
        runtimes,
        notes,
        unwinding,
        threads,
        syscalls,
        labels,
        objects,
        lengths,
        is_whole_run,
        is_partial,
        ..
    } = extension;
    let profile = Profile {
        period: file.number(field::PERIOD),
        labels,
        objects,
        lengths,
        is_whole_run,
        is_partial,
        ..importer.profile
    };
    Ok(Some(Profile { mode, unit, target, runtimes, notes, unwinding, threads, syscalls, ..profile }))
}

/// Those of a single wait are saved empty, because its samples' weights add up to its length.
fn restore_single_lengths(lengths: &mut [Lengths], samples: &[Sample]) {
    let mut weights = vec![0; lengths.len()];
    for (id, weight) in samples.iter().filter_map(|sample| Some((sample.lengths?, sample.weight))) {
        weights[id.0 as usize] += weight;
    }
    for (lengths, weight) in lengths.iter_mut().zip(weights).filter(|(lengths, _)| lengths.max_ns == 0) {
        *lengths = Lengths::of_one(weight);
    }
}

/// It is left out if another tool has dropped samples, as the spans would be the wrong ones'.
fn restore_timeline(timeline: Timeline, ranges: &[SpanRange], duration_ns: u64, profile: &mut Profile) -> Result<()> {
    if ranges.len() != profile.samples.len() {
        return Ok(());
    }
    let sum = |part: fn(&Span) -> u64| timeline.spans.iter().map(|span| u128::from(part(span))).sum::<u128>();
    let mut stalls = timeline.stalls.iter().flatten();
    let kind = |it: &Sample| (it.identity, it.trace, it.state, it.lengths);
    let mut neighbours = ranges.windows(2).zip(profile.samples.windows(2));
    let holds = neighbours
        .all(|(ranges, two)| ranges[0] != ranges[1] || ranges[0].len == 0 || kind(&two[0]) == kind(&two[1]))
        && stalls.clone().count() <= Stall::MOST
        && ranges.iter().all(|range| range.first as usize + range.len as usize <= timeline.spans.len())
        && sum(|span| span.weight).max(sum(|span| span.count)).max(duration_ns.into()) <= limits::WEIGHT.into()
        && timeline.spans.iter().all(|span| span.end_ns <= duration_ns)
        && timeline.breaks.is_sorted()
        && timeline.breaks.iter().all(|(at, _)| *at <= duration_ns)
        && stalls.all(|it| {
            (it.identity.0 as usize) < profile.identities.len() && (it.start_ns..=duration_ns).contains(&it.end_ns)
        });
    ensure!(holds, "it is damaged: its time axis does not fit its samples");
    profile.samples.iter_mut().zip(ranges).for_each(|(sample, range)| sample.spans = *range);
    profile.timeline = timeline;
    Ok(())
}

fn entry<'t, T>(table: &'t [T], label: Option<&proto::Label>) -> Result<Option<&'t T>> {
    label.map(|label| table.get(label.number.wrapping_sub(1) as usize).ok_or_else(|| missing("label"))).transpose()
}

/// Whether the modules, functions and locations are as they were written.
fn read_code(file: &File, extension: &Extension, importer: &mut Importer) -> Result<bool> {
    for (mapping, (kind, hint)) in file.messages::<proto::Mapping>(field::MAPPING).zip(&extension.modules) {
        let mapping = mapping?;
        let module = importer.module(file.text(mapping.path)?, file.text(mapping.build_id)?, *kind)?;
        importer.profile.modules[module.0 as usize].unnamed_hint = hint.clone();
    }
    for (function, (module, named)) in file.messages::<proto::Function>(field::FUNCTION).zip(&extension.functions) {
        let function = function?;
        let names = [file.text(function.name)?, file.text(function.system_name)?, file.text(function.file)?];
        if module.0 as usize >= importer.profile.modules.len()
            || u64::from(importer.function(names, *module, *named)?.0) + 1 != function.id
        {
            return Ok(false);
        }
    }
    let functions = 1..=importer.profile.functions.len() as u64;
    for (id, location) in (1..).zip(file.messages::<proto::Location>(field::LOCATION).take(extension.locations)) {
        let proto::Location { id: written_id, address, lines, .. } = location?;
        if written_id != id || lines.is_empty() || !lines.iter().all(|line| functions.contains(&line.function)) {
            return Ok(false);
        }
        let lines = lines.iter().rev();
        let lines =
            lines.map(|line| Line { function: FunctionId(line.function as u32 - 1), number: line.number as u32 });
        importer.location(address, lines.collect())?;
    }
    let locations = &importer.profile.locations;
    Ok(locations.len() == extension.locations && extension::checksum(locations) == extension.checksum)
}

/// Enters the extension's stacks first, so that they keep their ids. Returns the depth of each.
fn read_side_stacks(extension: &Extension, profile: &mut Profile) -> Result<Vec<usize>> {
    let mut depths = vec![0];
    for (caller, location) in &extension.stacks {
        let lines = profile.locations.get(location.0 as usize).ok_or_else(|| missing("location"))?.lines.len();
        let depth = depths.get(caller.number()).ok_or_else(|| missing("stack"))? + lines;
        limits::check("frames in one stack", depth, limits::STACK_FRAMES)?;
        ensure!(profile.stacks.extend(*caller, [*location]).number() == depths.len(), DAMAGED);
        depths.push(depth);
    }
    Ok(depths)
}

fn check_references(extension: &Extension, stacks: usize) -> Result<()> {
    let identity = |identity: IdentityId| (identity.0 as usize) < extension.identities.len();
    let stack = |stack: StackId| stack.number() < stacks;
    let state = |state| !matches!(state, State::InCall(call) if call.0 as usize >= extension.syscalls.len());
    let mut slowest = extension.syscalls.iter().filter_map(|call| call.slowest);
    let holds = extension.threads.iter().all(|times| identity(times.identity))
        && extension.identities.iter().flat_map(|it| it.labels).all(|it| (it.0 as usize) < extension.labels.len())
        && extension.contexts.iter().all(|context| identity(context.0) && state(context.1))
        && extension.wakers.iter().all(|waker| waker.identity.is_none_or(identity) && stack(waker.trace.stack))
        && extension
            .causes
            .iter()
            .all(|cause| identity(cause.identity) && stack(cause.trace.stack) && state(cause.state))
        && slowest.all(|slowest| identity(slowest.identity) && stack(slowest.trace.stack));
    ensure!(holds, missing("thread, stack or system call"));
    Ok(())
}
