//! Weight added up by process, thread, module or function, as `perf report --sort` does.

use crate::profile::Sample;
use crate::profile::analysis::{Analysis, ranked, total};
use crate::views::page::Table;
use crate::views::units;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupBy {
    Command,
    Process,
    Thread,
    Module,
    Function,
}

/// A sample's module and function are those of its innermost frame.
pub fn table(analysis: &Analysis, samples: &[&Sample], keys: &[GroupBy], rows: usize) -> Table {
    let mut path = Vec::new();
    let groups = ranked(samples.iter().map(|sample| {
        path.clear();
        analysis.frames.code(analysis.profile, sample, &mut path);
        let innermost = path.last().map(|frame| &analysis.frames[*frame]);
        let identity = &analysis.profile[sample.identity];
        let cells = keys.iter().map(|key| match key {
            GroupBy::Command => (&*identity.process_name, None),
            GroupBy::Process => (&*identity.process_name, Some(identity.pid)),
            GroupBy::Thread => (&*identity.thread_name, Some(identity.tid)),
            GroupBy::Module => (innermost.map_or("", |frame| &frame.module), None),
            GroupBy::Function => (innermost.map_or("", |frame| &frame.name), None),
        });
        (cells.collect::<Vec<_>>(), sample.weight)
    }));
    let whole = total(samples);
    let rows = groups.into_iter().take(rows).map(|(cells, weight)| {
        let cells = cells.into_iter().map(|(name, id)| id.map_or_else(|| name.into(), |id| format!("{name}/{id}")));
        let size = [format!("{:.1}%", units::percent(weight, whole)), units::amount(weight, &analysis.profile.unit)];
        size.into_iter().chain(cells).collect()
    });
    let names = keys.iter().map(|key| ["command", "process", "thread", "module", "function"][*key as usize]);
    Table::new(&[">share", ">"].into_iter().chain(names).collect::<Vec<_>>(), rows)
}
