//! Lists of coordinates, kept flat. DMRG plans anew at every site, so nothing here allocates for each block.

/// Distinct rows of equal width, numbered as they were added, in a hash table with linear probing.
#[derive(Clone, Debug)]
pub(super) struct Keys {
    width: usize,
    len: usize,
    rows: Vec<usize>,
    /// A row's number plus one, or zero. At least half are zero.
    slots: Vec<usize>,
}

/// 2⁶⁴ over the golden ratio, which spreads small numbers over the top bits (Fibonacci hashing: Knuth,
/// The Art of Computer Programming, volume 3, section 6.4).
const FIBONACCI: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) fn hash(words: impl Iterator<Item = usize>) -> u64 {
    words.fold(0, |hash, word| (hash.rotate_left(26) ^ word as u64).wrapping_mul(FIBONACCI))
}

impl Keys {
    pub fn with_capacity(width: usize, capacity: usize) -> Self {
        let slots = vec![0; (2 * capacity).next_power_of_two().max(2)];
        Self { width, len: 0, rows: Vec::with_capacity(width * capacity), slots }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn row(&self, number: usize) -> &[usize] {
        &self.rows[number * self.width..][..self.width]
    }

    /// All rows, one after another.
    pub fn flat(&self) -> &[usize] {
        &self.rows
    }

    #[inline]
    pub fn find(&self, key: impl Iterator<Item = usize> + Clone) -> Option<usize> {
        self.slots[self.slot(key)].checked_sub(1)
    }

    /// The number of `key`, which is added if it is new.
    #[inline]
    pub fn insert(&mut self, key: impl Iterator<Item = usize> + Clone) -> usize {
        if 2 * self.len >= self.slots.len() {
            self.grow();
        }
        let slot = self.slot(key.clone());
        if self.slots[slot] == 0 {
            self.rows.extend(key);
            self.len += 1;
            self.slots[slot] = self.len;
        }
        self.slots[slot] - 1
    }

    fn grow(&mut self) {
        self.slots = vec![0; 4 * self.slots.len()];
        for number in 0..self.len {
            let slot = self.slot(self.row(number).iter().copied());
            self.slots[slot] = number + 1;
        }
    }

    /// The slot that has `key`, or else the free one where it belongs.
    #[inline]
    fn slot(&self, key: impl Iterator<Item = usize> + Clone) -> usize {
        let mut slot = (hash(key.clone()) >> (u64::BITS - self.slots.len().ilog2())) as usize;
        while let Some(number) = self.slots[slot].checked_sub(1)
            && self.row(number).iter().zip(key.clone()).any(|(&own, other)| own != other)
        {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }

    /// The numbers of the rows in lexicographic order, by a radix sort. Each column has a bound.
    pub fn sorted(&self, bounds: &[usize]) -> Vec<usize> {
        let columns = bounds.iter().enumerate().rev().filter(|&(_, &bound)| bound > 1);
        columns.fold((0..self.len).collect(), |order: Vec<usize>, (column, &bound)| {
            Buckets::new(bound, order.iter().map(|&it| (self.row(it)[column], it))).items
        })
    }
}

impl PartialEq for Keys {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.rows == other.rows
    }
}

impl Eq for Keys {}

/// Items grouped by a number, each group in the order given: a counting sort.
pub(super) struct Buckets<T> {
    /// Where each bucket starts, and where the last ends.
    pub starts: Vec<usize>,
    pub items: Vec<T>,
}

impl<T: Copy + Default> Buckets<T> {
    pub fn new(count: usize, items: impl Iterator<Item = (usize, T)> + Clone) -> Self {
        let mut starts = vec![0; count + 2];
        items.clone().for_each(|(bucket, _)| starts[bucket + 2] += 1);
        (2..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        let mut sorted = vec![T::default(); starts[count + 1]];
        for (bucket, item) in items {
            sorted[starts[bucket + 1]] = item;
            starts[bucket + 1] += 1;
        }
        starts.pop();
        Self { starts, items: sorted }
    }

    #[inline]
    pub fn get(&self, bucket: usize) -> &[T] {
        &self.items[self.starts[bucket]..self.starts[bucket + 1]]
    }
}
