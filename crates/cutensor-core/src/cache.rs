//! A bounded map for plans and kernels.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

/// A map that drops its least recently used entries to stay within a capacity.
#[derive(Debug)]
pub struct BoundedCache<K, V> {
    entries: HashMap<K, (V, u64)>,
    /// Each key, under a time no later than its last use. Only an eviction brings that up to date, so
    /// a hit costs one lookup.
    queue: BTreeMap<u64, K>,
    capacity: usize,
    clock: u64,
}

impl<K: Clone + Eq + Hash, V: Clone> BoundedCache<K, V> {
    /// An empty cache of at most `capacity` entries.
    pub fn new(capacity: usize) -> Self {
        Self { entries: HashMap::new(), queue: BTreeMap::new(), capacity, clock: 0 }
    }

    /// The value for `key`, which becomes the most recently used.
    pub fn get<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (value, used) = self.entries.get_mut(key)?;
        self.clock += 1;
        *used = self.clock;
        Some(value.clone())
    }

    /// Adds or replaces an entry.
    pub fn insert(&mut self, key: K, value: V) {
        self.clock += 1;
        if self.entries.insert(key.clone(), (value, self.clock)).is_none() {
            self.queue.insert(self.clock, key);
        }
        while self.entries.len() > self.capacity {
            let Some((queued, key)) = self.queue.pop_first() else { break };
            match self.entries.get(&key) {
                Some(&(_, used)) if used > queued => drop(self.queue.insert(used, key)),
                _ => drop(self.entries.remove(&key)),
            }
        }
        // A table that removals have filled with tombstones doubles, though it holds no more. A quarter
        // of spare room keeps that rare.
        self.entries.shrink_to(self.capacity.saturating_add(self.capacity / 4 + 1));
    }

    /// Drops every entry.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.queue.clear();
    }
}
