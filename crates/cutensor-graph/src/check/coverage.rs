//! Which elements of a buffer have been written.
//!
//! A buffer may be assembled from thousands of windows in any order, so they are kept in k-d trees with
//! bounding boxes. There is one tree for each set bit of their count, and adding a window merges trees as
//! a binary counter carries (Bentley and Saxe, "Decomposable searching problems I", 1980).

use std::ops::Range;

use super::destination::Landing;

type Indices = Vec<Range<usize>>;

/// The windows written to one buffer. None is empty, and no two overlap.
#[derive(Clone, Debug, Default)]
pub(crate) struct Coverage {
    /// The trees, largest first. Each is a slice with its root in the middle, between its subtrees.
    windows: Vec<Window>,
    written: usize,
}

#[derive(Clone, Debug)]
struct Window {
    indices: Indices,
    /// A box around the subtree that has this root.
    bounds: Indices,
    /// The title of the op that writes it.
    writer: String,
}

impl Coverage {
    pub(crate) fn written(&self) -> usize {
        self.written
    }

    /// The title of an op that has written some of `landing`.
    pub(crate) fn conflict(&self, landing: &Landing) -> Option<&str> {
        let (indices, mut end) = (indices(landing), self.windows.len());
        while end > 0 {
            if let Some(window) = find(&self.windows[last_tree(end)], &indices) {
                return Some(&window.writer);
            }
            end = last_tree(end).start;
        }
        None
    }

    pub(crate) fn add(&mut self, landing: &Landing, writer: String) {
        if landing.extents.contains(&0) {
            return;
        }
        self.written += landing.extents.iter().product::<usize>();
        self.windows.push(Window { indices: indices(landing), bounds: indices(landing), writer });
        let tree = last_tree(self.windows.len());
        arrange(&mut self.windows[tree]);
    }
}

/// The last tree of `count` windows, of which there is at least one.
fn last_tree(count: usize) -> Range<usize> {
    count & (count - 1)..count
}

/// Makes a tree of `windows`, halving it each time along the axis that has room for the most.
fn arrange(windows: &mut [Window]) {
    let Some(rank) = windows.first().map(|window| window.indices.len()) else { return };
    let middle = windows.len() / 2;
    let room = |&axis: &usize| {
        let shortest = windows.iter().map(|window| window.indices[axis].len()).min();
        shortest.map(|shortest| hull(windows, axis).len().div_ceil(shortest))
    };
    if let Some(axis) = (0..rank).max_by_key(room) {
        windows.select_nth_unstable_by_key(middle, |window| window.indices[axis].start);
    }
    (0..rank).for_each(|axis| windows[middle].bounds[axis] = hull(windows, axis));
    arrange(&mut windows[..middle]);
    arrange(&mut windows[middle + 1..]);
}

fn hull(windows: &[Window], axis: usize) -> Range<usize> {
    let ranges = windows.iter().map(|window| window.indices[axis].clone());
    ranges.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or_default()
}

fn find<'a>(tree: &'a [Window], indices: &[Range<usize>]) -> Option<&'a Window> {
    let middle = tree.len() / 2;
    let root = tree.get(middle).filter(|root| meet(&root.bounds, indices))?;
    (meet(&root.indices, indices).then_some(root))
        .or_else(|| find(&tree[..middle], indices))
        .or_else(|| find(&tree[middle + 1..], indices))
}

fn indices(landing: &Landing) -> Indices {
    let axes = landing.start.iter().zip(&landing.extents);
    axes.map(|(&start, extent)| start..start + extent).collect()
}

fn meet(first: &[Range<usize>], second: &[Range<usize>]) -> bool {
    first.iter().zip(second).all(|(one, other)| one.start.max(other.start) < one.end.min(other.end))
}
