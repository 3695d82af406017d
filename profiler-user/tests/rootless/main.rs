//! All that needs no privilege and no quiet machine: the recorder, replayed, and what is made from saved profiles.

mod damage;
mod fleet;
mod formats;
mod idle;
mod made;
mod pages;
mod perf_data;
mod replay;
mod reports;
mod summaries;
#[path = "../suite/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the suite uses the rest")]
mod support;
mod time;
