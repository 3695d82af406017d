//! Typed access to the programs' maps. Every call on one is made here, with preemption held off.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{self, IterableMap, Map, MapData, MapError};
use bytemuck::Pod;

use super::preemption::held_off;

/// Tells aya that a type is plain data, as `bytemuck` has already checked.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct AsPod<T>(pub T);

// SAFETY: any bytes are a valid `bytemuck::Pod`, and it has no padding.
unsafe impl<T: Pod> aya::Pod for AsPod<T> {}

pub struct Array<T: Pod>(maps::Array<MapData, AsPod<T>>);
pub struct PerCpuArray<T: Pod>(maps::PerCpuArray<MapData, AsPod<T>>);
pub struct HashMap<K: Pod, V: Pod>(maps::HashMap<MapData, AsPod<K>, AsPod<V>>);

macro_rules! from_map {
    ($($name:ident<$($part:ident),*>),*) => {$(
        impl<$($part: Pod),*> TryFrom<Map> for $name<$($part),*> {
            type Error = MapError;

            fn try_from(map: Map) -> Result<Self, MapError> {
                map.try_into().map(Self)
            }
        }
    )*};
}
from_map!(Array<T>, PerCpuArray<T>, HashMap<K, V>);

impl<T: Pod> Array<T> {
    pub fn get(&self, index: u32) -> Result<T, MapError> {
        held_off(|| self.0.get(&index, 0)).map(|value| value.0)
    }

    pub fn set(&mut self, index: u32, value: T) -> Result<(), MapError> {
        held_off(|| self.0.set(index, AsPod(value), 0))
    }
}

impl<T: Pod> PerCpuArray<T> {
    pub fn get(&self, index: u32) -> Result<Vec<T>, MapError> {
        Ok(held_off(|| self.0.get(&index, 0))?.iter().map(|value| value.0).collect())
    }
}

impl<K: Pod, V: Pod> HashMap<K, V> {
    pub fn get(&self, key: K) -> Result<V, MapError> {
        held_off(|| self.0.get(&AsPod(key), 0)).map(|value| value.0)
    }

    pub fn insert(&mut self, key: K, value: V) -> Result<(), MapError> {
        held_off(|| self.0.insert(AsPod(key), AsPod(value), 0))
    }

    /// It need not be there.
    pub fn remove(&mut self, key: K) {
        let _ = held_off(|| self.0.remove(&AsPod(key)));
    }
}

pub fn take<T: TryFrom<Map, Error = MapError>>(object: &mut Ebpf, name: &str) -> Result<T> {
    Ok(object.take_map(name).with_context(|| format!("the BPF object has no map {name}"))?.try_into()?)
}

pub fn on_each_cpu<T: Pod>(value: impl FnMut(u32) -> T) -> Result<maps::PerCpuValues<AsPod<T>>> {
    Ok((0..possible_cpus()?).map(value).map(AsPod).collect::<Vec<_>>().try_into()?)
}

pub fn possible_cpus() -> Result<u32> {
    Ok(aya::util::nr_cpus().map_err(|(_, error)| error)? as u32)
}

pub fn entries<K: Pod, V: Pod>(map: &HashMap<K, V>) -> impl Iterator<Item = Result<(K, V), MapError>> {
    let mut entries = map.0.iter();
    std::iter::from_fn(move || Some(held_off(|| entries.next())?.map(|(key, value)| (key.0, value.0))))
}

/// Empties a map with `BPF_MAP_LOOKUP_AND_DELETE_BATCH`, which aya lacks. It would take three calls for each key.
pub fn drain<K: Pod, V: Pod>(map: &HashMap<K, V>, mut each: impl FnMut(&K, &V)) -> io::Result<()> {
    const LOOKUP_AND_DELETE_BATCH: libc::c_long = 25;
    const BATCH: usize = 512;

    #[repr(C)]
    struct Request {
        from: *const u32,
        next: *mut u32,
        keys: *mut u8,
        values: *mut u8,
        count: u32,
        map: i32,
        flags: [u64; 2],
    }

    let (mut keys, mut values) = (vec![K::zeroed(); BATCH], vec![V::zeroed(); BATCH]);
    let mut bucket = 0;
    loop {
        let position = &raw mut bucket;
        let mut request = Request {
            from: position,
            next: position,
            keys: keys.as_mut_ptr().cast(),
            values: values.as_mut_ptr().cast(),
            count: BATCH as u32,
            map: map.0.map().fd().as_fd().as_raw_fd(),
            flags: [0; 2],
        };
        let error = held_off(|| {
            // SAFETY: both buffers have room for `count` items, of the sizes that aya checked against the map's.
            let status = unsafe {
                libc::syscall(libc::SYS_bpf, LOOKUP_AND_DELETE_BATCH, &raw mut request, size_of::<Request>())
            };
            (status != 0).then(io::Error::last_os_error)
        });
        let is_last = error.is_some();
        match error {
            Some(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => keys.iter().zip(&values).take(request.count as usize).for_each(|(key, value)| each(key, value)),
        }
        if is_last {
            return Ok(());
        }
    }
}
