//! Version 3 of the saved profile's comment. It is version 2 with more keys, two of whose types are these, and one more
//! word for a waker.

use serde::{Deserialize, Serialize};

use super::schema::{Saves, saved_object, saved_word};
use crate::profile as model;

pub const VERSION: u32 = 3;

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
