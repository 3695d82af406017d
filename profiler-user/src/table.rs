//! Numbers values in the order of their first use, from 0.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

pub struct Table<T> {
    pub values: Vec<T>,
    numbers: Index,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: Index::default() }
    }
}

impl<T: Copy + Hash + Eq> Table<T> {
    pub fn starting_with(first: T) -> Self {
        let mut table = Self::default();
        table.number(first);
        table
    }

    pub fn number(&mut self, value: T) -> u64 {
        let number = self.numbers.number(value, self.values.len() as u32, |it| self.values[it as usize]);
        if number as usize == self.values.len() {
            self.values.push(value);
        }
        number.into()
    }
}

/// Finds the numbers of values that are kept elsewhere. It takes a third of the memory of a map that has them too, or less.
#[derive(Clone, Debug, Default)]
pub struct Index(HashTable<u32>);

impl Index {
    /// The number of `value`, which is `next` if it is new. `known` gives the value of each earlier number.
    pub fn number<T: Hash + Eq>(&mut self, value: T, next: u32, known: impl Fn(u32) -> T) -> u32 {
        let hash = |value: &T| FxBuildHasher.hash_one(value);
        *self.0.entry(hash(&value), |it| known(*it) == value, |it| hash(&known(*it))).or_insert(next).get()
    }

    /// The same for a node of a tree, where `follower` is the number right after its parent's. Most nodes have that one,
    /// and so need no entry here.
    pub fn number_child<T: Hash + Eq>(&mut self, node: T, follower: u32, next: u32, known: impl Fn(u32) -> T) -> u32 {
        if follower == next || known(follower) == node { follower } else { self.number(node, next, known) }
    }
}
