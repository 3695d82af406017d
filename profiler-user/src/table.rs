//! Numbers values in the order of their first use, from 0.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub struct Table<T> {
    pub values: Vec<T>,
    numbers: FxHashMap<T, u64>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Copy + Hash + Eq> Table<T> {
    pub fn starting_with(first: T) -> Self {
        let mut table = Self::default();
        table.number(first);
        table
    }

    pub fn number(&mut self, value: T) -> u64 {
        *self.numbers.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u64 - 1
        })
    }
}
