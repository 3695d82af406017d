//! Threads and their names, by the ids that a source gave them.

use profiler_common::records;
use rustc_hash::FxHashMap;

use crate::profile::{IdentityId, ThreadIdentity};

#[derive(Default)]
pub struct Identities {
    ids: FxHashMap<u64, IdentityId>,
    threads: FxHashMap<u64, u32>,
    identities: Vec<ThreadIdentity>,
    details: Vec<Details>,
    profiled_threads: usize,
}

struct Details {
    serial: u64,
    since_ns: u64,
    is_profiled: bool,
}

impl Identities {
    pub fn add(&mut self, record: &records::ThreadIdentity) -> IdentityId {
        *self.ids.entry(record.id).or_insert_with(|| {
            self.profiled_threads += usize::from(record.profiled != 0 && !self.threads.contains_key(&record.thread));
            let next_thread = self.threads.len() as u32;
            self.identities.push(ThreadIdentity {
                thread: *self.threads.entry(record.thread).or_insert(next_thread),
                pid: record.pid,
                tid: record.tid,
                process_name: name(&record.process_name),
                thread_name: name(&record.thread_name),
            });
            self.details.push(Details {
                serial: record.thread,
                since_ns: record.since_ns,
                is_profiled: record.profiled != 0,
            });
            IdentityId(self.identities.len() as u32 - 1)
        })
    }

    /// All whose record was lost are one actor, `[unknown]`.
    pub fn get(&mut self, id: u64) -> IdentityId {
        self.ids.get(&id).copied().unwrap_or_else(|| {
            let unknown = *b"[unknown]\0\0\0\0\0\0\0";
            let (id, blank) = (records::id::LOST, bytemuck::Zeroable::zeroed());
            self.add(&records::ThreadIdentity { id, profiled: 1, thread_name: unknown, process_name: unknown, ..blank })
        })
    }

    pub fn all(&self) -> &[ThreadIdentity] {
        &self.identities
    }

    pub fn profiled_threads(&self) -> usize {
        self.profiled_threads
    }

    pub fn thread_of(&self, identity: IdentityId) -> u32 {
        self.identities[identity.0 as usize].thread
    }

    pub fn serial(&self, identity: IdentityId) -> u64 {
        self.details[identity.0 as usize].serial
    }

    pub fn since_ns(&self, identity: IdentityId) -> u64 {
        self.details[identity.0 as usize].since_ns
    }

    pub fn is_profiled(&self, identity: IdentityId) -> bool {
        self.details[identity.0 as usize].is_profiled
    }
}

fn name(comm: &[u8; 16]) -> String {
    String::from_utf8_lossy(comm.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}
