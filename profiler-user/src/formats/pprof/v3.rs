//! Version 3 of the saved profile's comment. It is version 2 with more keys, two of whose types are these, one more
//! word for a waker, and more columns that are written as steps.

use serde::{Deserialize, Serialize};

use super::extension::Extension;
use super::schema::{Saves, saved_object, saved_word};
use super::v2;
use crate::profile as model;

pub const VERSION: u32 = 3;

pub fn read(json: &str) -> serde_json::Result<Extension> {
    let mut extension = v2::read(json)?;
    for_each_column(&mut extension, v2::add_step);
    Ok(extension)
}

pub fn write(mut extension: Extension) -> serde_json::Result<String> {
    for_each_column(&mut extension, v2::take_step);
    v2::write(extension)
}

fn for_each_column(extension: &mut Extension, change: fn(u32, &mut u32) -> u32) {
    // A stack's caller is mostly the stack before it, so it is counted back from its own number.
    (1u32..).zip(&mut extension.stacks).for_each(|(own, (caller, _))| caller.0 = own.wrapping_sub(caller.0));
    extension.causes.iter_mut().map(|cause| &mut cause.trace.stack.0).fold(0, change);
}

saved_object!(Object for model::Object {
    kind: ObjectKind = kind,
    name: String = name,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    output: bool = is_output,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    owner: Option<u32> = owner,
});

saved_word!(ObjectKind for model::ObjectKind {
    "file" = File,
    "device" = Device,
    "pipe" = Pipe,
    "event" = Event,
    "peer" = Peer,
    "client" = Client,
    "listener" = Listener,
    "socket" = Socket,
    "mutex" = Mutex,
    "condition" = Condition,
    "child" = Child,
    "quota" = Quota,
});

/// The longest in nanoseconds; then for each bucket, the step from the one before, and its count.
#[derive(Serialize, Deserialize)]
pub(super) struct Lengths(Vec<u64>);

impl Saves<model::Lengths> for Lengths {
    fn save(model: model::Lengths) -> Self {
        let mut last = 0;
        let pair = |(bucket, count): (u32, u64)| [(bucket - std::mem::replace(&mut last, bucket)).into(), count];
        Self([model.max_ns].into_iter().chain(model.buckets.into_iter().flat_map(pair)).collect())
    }

    fn load(self) -> model::Lengths {
        let (max_ns, pairs) = self.0.split_first().unwrap_or((&0, &[]));
        let buckets =
            pairs.as_chunks().0.iter().take(model::Lengths::BUCKETS as usize).scan(0u32, |bucket, [step, count]| {
                *bucket = bucket.saturating_add(*step as u32);
                Some((*bucket, *count))
            });
        model::Lengths { max_ns: *max_ns, buckets: buckets.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_buckets_keep_their_meaning() {
        // Bucket 8 * 7 + 9 starts at 9 << 7, and bucket 8 * 9 + 12 at 12 << 9.
        let lengths = Lengths(vec![6200, 65, 3, 19, 1]).load();
        assert_eq!((lengths.max_ns, lengths.histogram()), (6200, vec![(1152 + 64, 3), (6144 + 256, 1)]));
    }
}
