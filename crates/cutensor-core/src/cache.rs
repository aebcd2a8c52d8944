//! A bounded map for plans and kernels.

use std::borrow::Borrow;
use std::hash::Hash;
use std::num::NonZeroUsize;

use lru::LruCache;

/// An LRU cache that may have a capacity of 0, and takes memory only as it fills.
#[derive(Debug)]
pub struct BoundedCache<K: Eq + Hash, V>(Option<LruCache<K, V>>);

impl<K: Eq + Hash, V: Clone> BoundedCache<K, V> {
    /// An empty cache of at most `capacity` entries.
    pub fn new(capacity: usize) -> Self {
        Self(NonZeroUsize::new(capacity).map(LruCache::sparse))
    }

    /// The value for `key`, which becomes the most recently used.
    pub fn get<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.0.as_mut()?.get(key).cloned()
    }

    /// Adds or replaces an entry.
    pub fn insert(&mut self, key: K, value: V) {
        if let Some(entries) = &mut self.0 {
            entries.put(key, value);
        }
    }

    /// Drops every entry.
    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(LruCache::clear);
    }
}
