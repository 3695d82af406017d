//! The kernel programs' record of an object, as an event.

use std::net::{IpAddr, SocketAddr};

use profiler_common::records::{self, object};

use crate::events::{self, Event, Hash};
use crate::profile::{Object, ObjectKind};
use crate::units::{Nanos, Pid, VirtualAddress};

/// `name` has the parts that follow the record.
pub fn decode(record: &records::Object, name: &[u8]) -> Event {
    let mut parts: Vec<_> = name.split_inclusive(|byte| *byte == 0).map(|part| &part[..part.len() - 1]).collect();
    let first = String::from_utf8_lossy(parts.first().copied().unwrap_or_default()).into_owned();
    let mut path = || {
        parts.reverse();
        format!("{}/{}", if record.is_cut == 0 { "" } else { "…" }, String::from_utf8_lossy(&parts.join(&b'/')))
    };
    let (kind, name) = match record.kind {
        object::FILE => (ObjectKind::File, path()),
        object::DEVICE => (ObjectKind::Device, path()),
        object::PIPE => (ObjectKind::Pipe, if name.is_empty() { "a pipe".into() } else { path() }),
        object::EVENT => (ObjectKind::Event, first),
        object::PEER => (ObjectKind::Peer, address(record, &parts)),
        object::CLIENT => (ObjectKind::Client, address(record, &parts)),
        object::LISTENER => (ObjectKind::Listener, address(record, &parts)),
        object::MUTEX => (ObjectKind::Mutex, format!("{:#x}", record.number)),
        object::CONDITION => (ObjectKind::Condition, format!("{:#x}", record.number)),
        object::CHILD => (ObjectKind::Child, first),
        object::QUOTA => (ObjectKind::Quota, path()),
        _ => (ObjectKind::Socket, address(record, &parts)),
    };
    let owner = Some(record.owner).filter(|owner| *owner != 0);
    let place = (record.pid != 0).then_some((Pid(record.pid), Nanos(record.time_ns), VirtualAddress(record.number)));
    let object = Object { kind, name, is_output: record.is_output != 0, owner };
    Event::Object(Hash(record.id), Box::new(events::Object { object, place }))
}

fn address(record: &records::Object, parts: &[&[u8]]) -> String {
    let [a, b, c, d, ..] = record.address;
    let with_port = |address: IpAddr| SocketAddr::new(address.to_canonical(), record.number as u16).to_string();
    match (i32::from(record.family), parts) {
        (libc::AF_INET, _) => with_port([a, b, c, d].into()),
        (libc::AF_INET6, _) => with_port(record.address.into()),
        (libc::AF_UNIX, [path]) => String::from_utf8_lossy(path).into_owned(),
        (libc::AF_UNIX, [_, name]) => format!("@{}", String::from_utf8_lossy(name)),
        (libc::AF_UNIX, _) => "a socket pair".into(),
        (libc::AF_NETLINK, _) => "a netlink socket".into(),
        _ => "a socket".into(),
    }
}
