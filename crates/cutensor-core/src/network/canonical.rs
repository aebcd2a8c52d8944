//! A numbering of factors and labels that follows from a network's structure, not from how it was written.
//!
//! This is colour refinement of the graph that joins each factor to its labels. Where that leaves
//! vertices alike, one is singled out and refinement goes on. Such vertices are nearly always images
//! of each other under a symmetry, and then it makes no difference which one that is. Hopcroft's rule
//! keeps the time close to linear.

use std::collections::VecDeque;

use super::tree::{Label, Network};

/// The factors and the labels of `network`, each in canonical order. Factors differ in their `colours`.
pub(super) fn numbering(network: &Network, colours: &[bool]) -> (Vec<usize>, Vec<Label>) {
    let factors = network.factors.len();
    let labels_of = |labels: &Vec<Label>| labels.iter().map(|label| factors + label).collect();
    let neighbours: Vec<Vec<usize>> =
        network.factors.iter().map(labels_of).chain(network.holders()).collect();
    let colour = |vertex: usize| match vertex.checked_sub(factors) {
        None => (None, colours[vertex]),
        Some(label) => (Some(network.extents[label].to_bits()), network.is_output[label]),
    };
    let mut partition = Partition::new(neighbours.len());
    partition.split(&mut (0..neighbours.len()).collect::<Vec<_>>(), colour);
    let mut degrees = vec![0; neighbours.len()];
    for place in 0..neighbours.len() {
        partition.refine(&neighbours, &mut degrees);
        // The cells before `place` are single vertices, so one starts there.
        while partition.ends[place] > place + 1 {
            partition.split(&mut [partition.vertices[place]], |_| ());
            partition.refine(&neighbours, &mut degrees);
        }
    }
    let labels = partition.vertices.split_off(factors);
    (partition.vertices, labels.into_iter().map(|vertex| vertex - factors).collect())
}

/// A sequence of cells, each of vertices that are not yet told apart. A cell is known by its first place.
struct Partition {
    vertices: Vec<usize>,
    /// For each vertex, its place in `vertices`, and its cell.
    places: Vec<usize>,
    cells: Vec<usize>,
    /// For each cell, the place after its last.
    ends: Vec<usize>,
    /// The cells whose neighbours are still to be told apart.
    queue: VecDeque<usize>,
    is_queued: Vec<bool>,
}

impl Partition {
    fn new(count: usize) -> Self {
        Self {
            vertices: (0..count).collect(),
            places: (0..count).collect(),
            cells: vec![0; count],
            ends: vec![count; count],
            queue: VecDeque::from([0]),
            is_queued: (0..count).map(|cell| cell == 0).collect(),
        }
    }

    /// Splits cells until the vertices of each have equally many neighbours in every other.
    /// `degrees` are zeros, before and after.
    fn refine(&mut self, neighbours: &[Vec<usize>], degrees: &mut [usize]) {
        while let Some(cell) = self.queue.pop_front() {
            self.is_queued[cell] = false;
            let mut touched = vec![];
            for &vertex in
                self.vertices[cell..self.ends[cell]].iter().flat_map(|&it| &neighbours[it])
            {
                degrees[vertex] += 1;
                touched.extend((degrees[vertex] == 1).then_some(vertex));
            }
            touched.sort_unstable_by_key(|&vertex| self.cells[vertex]);
            let groups: Vec<_> =
                touched.chunk_by_mut(|&a, &b| self.cells[a] == self.cells[b]).collect();
            for group in groups {
                self.split(group, |vertex| degrees[vertex]);
            }
            touched.into_iter().for_each(|vertex| degrees[vertex] = 0);
        }
    }

    /// Moves `members` to the end of the cell that they share, and there makes a cell for each `key`.
    fn split<K: Ord>(&mut self, members: &mut [usize], key: impl Fn(usize) -> K) {
        let cell = self.cells[members[0]];
        let mut place = self.ends[cell] - members.len();
        self.ends[cell] = place;
        let mut parts = Vec::from_iter((place > cell).then_some(cell));
        members.sort_unstable_by_key(|&vertex| key(vertex));
        for part in members.chunk_by(|&a, &b| key(a) == key(b)) {
            let start = place;
            for &vertex in part {
                let displaced = self.vertices[place];
                self.vertices.swap(place, self.places[vertex]);
                self.places.swap(vertex, displaced);
                self.cells[vertex] = start;
                place += 1;
            }
            self.ends[start] = place;
            parts.push(start);
        }
        // What the largest part would tell follows from the others, once the whole has had its turn.
        let largest = parts.iter().copied().max_by_key(|&part| self.ends[part] - part);
        let spared = if self.is_queued[cell] { Some(cell) } else { largest };
        for part in parts.into_iter().filter(|&part| Some(part) != spared) {
            self.is_queued[part] = true;
            self.queue.push_back(part);
        }
    }
}
