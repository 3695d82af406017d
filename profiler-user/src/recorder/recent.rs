//! A cache that keeps what was used in the present window or the one before.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Each value has a flag that says whether it was used in the present window.
pub struct Recent<K, V>(FxHashMap<K, (V, bool)>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        self.0.insert(key, (value, true));
    }

    pub fn get(&mut self, key: &K) -> Option<&mut V> {
        let (value, is_used) = self.0.get_mut(key)?;
        *is_used = true;
        Some(value)
    }

    pub fn get_or_insert_with(&mut self, key: K, value: impl FnOnce() -> V) -> &mut V {
        let (value, is_used) = self.0.entry(key).or_insert_with(|| (value(), true));
        *is_used = true;
        value
    }

    /// Does not count as a use.
    pub fn peek(&self, key: &K) -> Option<&V> {
        self.0.get(key).map(|(value, _)| value)
    }

    pub fn remove(&mut self, key: &K) {
        self.0.remove(key);
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// A window has ended. Drops what it did not use, and lets `carry` prepare the rest for the next.
    pub fn age(&mut self, mut carry: impl FnMut(&mut V)) {
        self.0.retain(|_, (_, is_used)| std::mem::take(is_used));
        self.0.values_mut().for_each(|(value, _)| carry(value));
        self.0.shrink_to(2 * self.0.len());
    }
}
