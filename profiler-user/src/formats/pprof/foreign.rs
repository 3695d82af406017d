//! Reads another tool's pprof: its stacks, and one column of its values.

use std::collections::hash_map::Entry;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::proto::{self, field};
use super::read::{DAMAGED, File, missing};
use crate::formats::import::Importer;
use crate::formats::nanoseconds_in;
use crate::profile::{CodeKind, FunctionId, Line, LocationId, ModuleId, Profile, Trace, Unit};

const FIRST_KERNEL_ADDRESS: u64 = 1 << 63;

pub fn read(file: &File, column: Option<&str>, mut importer: Importer) -> Result<Profile> {
    let (column, scale) = choose_column(file, column, &mut importer.profile)?;
    let locations = read_code(file, &mut importer)?;
    let mut stack = Vec::new();
    for sample in file.messages::<proto::Sample>(field::SAMPLE) {
        let sample = sample?;
        let value = u64::try_from(*sample.values.get(column).context(DAMAGED)?)
            .context("it has negative values, as a difference of profiles does: give both profiles to `bprof diff`")?;
        if value == 0 {
            continue;
        }
        stack.clear();
        for id in sample.locations.iter().rev() {
            stack.push(*locations.get(id).ok_or_else(|| missing("location"))?);
        }
        let label = |key| sample.labels.iter().find(|label| file.text(label.key).is_ok_and(|text| text == key));
        let text = |key| {
            file.text(label(key).map_or(0, |label| label.text)).map(|text| &text[..text.floor_char_boundary(256)])
        };
        let process = match text("process")? {
            "" if stack.is_empty() => "[no stack]",
            name => name,
        };
        let identity =
            importer.identity(process, text("thread")?, label("tid").map_or(0, |label| label.number as u32))?;
        let trace = Trace { stack: importer.stack(&stack)?, truncation: None };
        importer.running_sample(identity, trace, value.saturating_mul(scale))?;
    }
    Ok(importer.profile)
}

/// Sets the profile's unit and period, and returns the column and the factor that turns its values into that unit.
fn choose_column(file: &File, wanted: Option<&str>, profile: &mut Profile) -> Result<(usize, u64)> {
    let types = file.messages::<proto::ValueType>(field::SAMPLE_TYPE).collect::<Result<Vec<_>>>()?;
    let names = types.iter().map(|each| file.text(each.name)).collect::<Result<Vec<_>>>()?;
    ensure!(!names.is_empty(), "{DAMAGED}: it has no sample type");
    let all = || {
        names
            .iter()
            .map(|name| name.chars().take(40).flat_map(char::escape_debug).collect())
            .collect::<Vec<String>>()
            .join(", ")
    };
    let find = |wanted| names.iter().position(|name| *name == wanted);
    let column = match wanted {
        Some(wanted) => find(wanted).with_context(|| format!("it has no sample type {wanted}, only {}", all()))?,
        None => find(file.text(file.number(field::DEFAULT_SAMPLE_TYPE))?).unwrap_or(names.len() - 1),
    };
    let (name, unit) = (names[column], file.text(types[column].unit)?);
    let nanoseconds = nanoseconds_in(unit);
    // A heap's period is of `space`, and holds for each of its columns of bytes.
    if let Some(sampled) = file.messages::<proto::ValueType>(field::PERIOD_TYPE).next().transpose()?
        && file.text(sampled.unit)? == unit
        && (unit != "count" || file.text(sampled.name)? == name)
    {
        profile.period = file.number(field::PERIOD).saturating_mul(nanoseconds.unwrap_or(1));
    }
    profile.unit = match (nanoseconds, unit) {
        (Some(_), _) => Unit::Nanoseconds,
        (None, "" | "count") => Unit::Count(name.into()),
        (None, _) => Unit::Count(format!("{unit} of {name}")),
    };
    if names.len() > 1 {
        profile.notes.push(format!("This is {name}; --sample-type picks among {}.", all()));
    }
    Ok((column, nanoseconds.unwrap_or(1)))
}

/// Returns the locations by their ids in the file.
fn read_code(file: &File, importer: &mut Importer) -> Result<FxHashMap<u64, LocationId>> {
    let nowhere = importer.module("", "", CodeKind::Native)?;
    let mut mappings = FxHashMap::default();
    for mapping in file.messages::<proto::Mapping>(field::MAPPING) {
        let mapping = mapping?;
        let path = file.text(mapping.path)?;
        let in_kernel = path.starts_with("[kernel") || mapping.memory_start >= FIRST_KERNEL_ADDRESS;
        let kind = if in_kernel { CodeKind::Kernel } else { CodeKind::Native };
        mappings.insert(mapping.id, (importer.module(path, file.text(mapping.build_id)?, kind)?, mapping));
    }
    let written =
        file.messages::<proto::Function>(field::FUNCTION).map(|each| each.map(|function| (function.id, function)));
    let written = written.collect::<Result<FxHashMap<_, _>>>()?;

    // In pprof a function belongs to no module; here each pairing is a function of its own.
    let mut functions = FxHashMap::<(u64, ModuleId), FunctionId>::default();
    let mut locations = FxHashMap::default();
    for location in file.messages::<proto::Location>(field::LOCATION) {
        let location = location?;
        let mapping = mappings.get(&location.mapping);
        let module = mapping.map_or(nowhere, |(module, _)| *module);
        let mut lines = Vec::new();
        for line in location.lines.iter().rev() {
            let function = match functions.entry((line.function, module)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let function = written.get(&line.function).ok_or_else(|| missing("function"))?;
                    let names = [file.text(function.name)?, file.text(function.system_name)?];
                    let name = names.into_iter().find(|name| !name.is_empty());
                    let texts = [name.unwrap_or("[unknown]"), names[1], file.text(function.file)?];
                    *new.insert(importer.function(texts, module, name.is_some())?)
                }
            };
            lines.push(Line { function, number: line.number as u32 });
        }
        if lines.is_empty() {
            let name = match mapping {
                Some((_, at)) if location.address < FIRST_KERNEL_ADDRESS => {
                    format!(
                        "{}+{:#x}",
                        importer.profile[module].file_name(),
                        location.address.wrapping_sub(at.memory_start).wrapping_add(at.file_offset)
                    )
                }
                _ => "[unknown]".into(),
            };
            lines.push(Line { function: importer.function([&name, &name, ""], module, false)?, number: 0 });
        }
        // Its addresses are the process's, and only the binary could turn them into the file's.
        locations.insert(location.id, importer.location(0, lines)?);
    }
    Ok(locations)
}
