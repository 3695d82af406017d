//! A window's objects. A server can open a new file or make a new futex for each request, so their number is bounded.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::profile::{Location, LocationId, Object, ObjectId, Profile, StackId};

/// How many one stack may bring in, so that it leaves room for the others' objects; and how many there are in all.
const MAX_FOR_ONE_STACK: usize = 500;
const MAX_OBJECTS: usize = 10_000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RawObject {
    pub object: Arc<Object>,
    /// The address of a futex that lies in a file's data. It gets its name along with the frames.
    pub variable: Option<LocationId>,
}

#[derive(Clone, Default)]
pub struct Objects {
    /// By `ObjectId`.
    all: Vec<RawObject>,
    ids: FxHashMap<RawObject, ObjectId>,
    brought_in: FxHashMap<StackId, usize>,
}

impl Objects {
    pub fn get(&self, id: ObjectId) -> &RawObject {
        &self.all[id.0 as usize]
    }

    /// Of an object that is waited on at this stack. Beyond the bounds, that of all others of its kind.
    pub fn id(&mut self, mut raw: RawObject, stack: StackId) -> ObjectId {
        if let Some(id) = self.ids.get(&raw) {
            return *id;
        }
        let brought_in = self.brought_in.entry(stack).or_default();
        *brought_in += 1;
        if *brought_in > MAX_FOR_ONE_STACK || self.all.len() >= MAX_OBJECTS {
            let others = Object { name: Object::OTHERS.into(), owner: None, ..*raw.object };
            raw = RawObject { object: Arc::new(others), variable: None };
        }
        *self.ids.entry(raw).or_insert_with_key(|raw| {
            self.all.push(raw.clone());
            ObjectId(self.all.len() as u32 - 1)
        })
    }

    /// `profile` has a location for each frame.
    pub fn named(&self, profile: &Profile) -> Vec<Object> {
        let symbol = |location: &Location| Some(&profile[location.lines[0].function]).filter(|it| it.named);
        let name = |raw: &RawObject| {
            let name = raw.variable.and_then(|it| symbol(&profile[it])).map_or(&raw.object.name, |it| &it.name);
            Object { name: name.clone(), ..*raw.object }
        };
        self.all.iter().map(name).collect()
    }
}
