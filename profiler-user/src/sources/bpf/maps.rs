//! Typed access to the programs' maps.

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

pub type Array<T> = maps::Array<MapData, AsPod<T>>;
pub type PerCpuArray<T> = maps::PerCpuArray<MapData, AsPod<T>>;
pub type HashMap<K, V> = maps::HashMap<MapData, AsPod<K>, AsPod<V>>;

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
    let mut entries = map.iter();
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
            map: map.map().fd().as_fd().as_raw_fd(),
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
