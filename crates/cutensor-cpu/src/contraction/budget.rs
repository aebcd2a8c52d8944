//! The sizes that blocks aim for, and how a group of axes is cut to fit them.

use super::axes::{Axis, Group};
use super::choices::Choices;
use super::kernels::Kernels;
use crate::caches::Caches;
use crate::vendor;

/// A larger block would save little packing, and each thread has its own.
const MOST_FAR_BYTES: usize = 4 << 20;

/// Limits on blocks. They change the speed and the order of sums, never the meaning.
#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    /// Products summed in registers at a time.
    pub depth: usize,
    /// Bytes in a block that is to stay in the second-level cache.
    pub near_bytes: usize,
    /// Bytes in a block that is to stay in the last-level cache.
    pub far_bytes: usize,
    /// Rows or columns in a block, which bounds the offset tables.
    pub len: usize,
    /// The least work that pays for waking a thread.
    pub thread_cycles: f64,
    /// Whether what is requested ahead suits [Intel's processors](vendor::is_intel).
    pub suits_intel: bool,
    /// See [`vendor::foreseen_bytes`].
    pub foreseen_bytes: usize,
    pub choices: Choices,
}

impl Budget {
    pub fn new(kernels: &Kernels) -> Self {
        let caches = Caches::current();
        Self {
            depth: match kernels.size {
                4 => 512,
                8 => 384,
                _ => 256,
            },
            // The rest holds the next block, and what streams past this one.
            near_bytes: caches.second / 8 * 3,
            far_bytes: (caches.last / 2).min(MOST_FAR_BYTES),
            len: 2048,
            thread_cycles: 100_000.0,
            suits_intel: vendor::is_intel(),
            foreseen_bytes: vendor::foreseen_bytes(),
            choices: Choices::default(),
        }
    }

    /// About half the scratch memory, if blocks can be any smaller.
    pub fn halved(self) -> Option<Self> {
        (self.len > 1).then_some(Self {
            depth: (self.depth * 2 / 3).max(4),
            near_bytes: self.near_bytes / 2,
            far_bytes: self.far_bytes / 3,
            len: self.len / 2,
            ..self
        })
    }

    /// How many of `threads` to use for work that takes one thread `cycles`.
    pub fn workers(&self, threads: usize, cycles: f64) -> usize {
        threads.min(self.choices.threads.limit(cycles / self.thread_cycles)).max(1)
    }
}

/// A tensor that a group's blocks should cover in long contiguous runs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Traffic {
    pub tensor: usize,
    /// Bytes in an element.
    pub size: usize,
    /// How many of its elements move for each element of the group.
    pub weight: usize,
}

/// What a group's tiles should be like.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    /// The most elements in a block, unless `least` needs more.
    pub most: usize,
    /// The leading axes get at least this many elements.
    pub least: usize,
    /// The tile of the first axis is best a multiple of this.
    pub multiple: usize,
    /// The tile of a contiguous axis is best a multiple of this.
    pub lanes: usize,
    /// Whether a block keeps to the first axis, so that one stride walks it.
    pub is_flat: bool,
    pub traffic: [Traffic; 2],
}

impl Tiling {
    /// Sets the tiles of `group`.
    pub fn apply(&self, group: &mut Group) {
        let mut len = 1;
        for (position, axis) in group.axes.iter_mut().enumerate() {
            let wanted = if self.is_flat && position > 0 { 1 } else { self.least.div_ceil(len) };
            // A short axis is not worth cutting.
            axis.tile = if axis.extent < 2 * wanted { axis.extent } else { wanted };
            len *= axis.tile;
        }
        if self.is_flat || group.axes.len() == 1 {
            return self.widen(&mut group.axes, 0, self.most);
        }
        // The second tensor gets a growing share of the block, and the first what is left.
        let [first, second] = self.traffic.map(|traffic| traffic.tensor);
        let (least, mut best) = (group.axes.clone(), f64::INFINITY);
        let mut axes = least.clone();
        loop {
            axes.copy_from_slice(&least);
            for (tensor, most) in [(second, len), (first, self.most), (second, self.most)] {
                self.lengthen(&mut axes, tensor, most.min(self.most));
            }
            let loss = self.loss(&axes);
            if loss < best {
                best = loss;
                group.axes.copy_from_slice(&axes);
            }
            if len >= self.most.min(group.len()) {
                return;
            }
            len += (len / 2).next_multiple_of(self.least).max(1);
        }
    }

    /// In proportion to the jumps between runs that blocks of these tiles make.
    fn loss(&self, axes: &[Axis]) -> f64 {
        let loss = |traffic: &Traffic| {
            let run = nearest_open(axes, traffic.tensor).map_or(f64::INFINITY, |position| {
                let axis = &axes[position];
                (axis.distance(traffic.tensor) as f64 + 1.0) * axis.extent as f64
                    / axis.tiles() as f64
            });
            traffic.weight as f64 / run
        };
        self.traffic.iter().map(loss).sum()
    }

    /// Makes the runs of `tensor` as long as a block of `most` elements allows.
    fn lengthen(&self, axes: &mut [Axis], tensor: usize, most: usize) {
        while let Some(position) = nearest_open(axes, tensor) {
            self.widen(axes, position, most);
            if axes[position].tile < axes[position].extent {
                return;
            }
        }
    }

    /// Widens one tile as far as a block of `most` elements allows, leaving no sliver at the end.
    fn widen(&self, axes: &mut [Axis], position: usize, most: usize) {
        let len: usize = axes.iter().map(|axis| axis.tile).product();
        let Some(axis) = axes.get_mut(position) else { return };
        let widest = (most / (len / axis.tile)).max(axis.tile);
        let is_contiguous =
            |traffic: &Traffic| axis.strides[traffic.tensor] == traffic.size as isize;
        let multiple = match position == 0 {
            _ if widest >= axis.extent => 1,
            true if widest >= 2 * self.multiple => self.multiple,
            is_first
                if widest >= self.lanes && (is_first || self.traffic.iter().any(is_contiguous)) =>
            {
                self.lanes
            }
            _ => 1,
        };
        let tiles = axis.extent.div_ceil(widest / multiple * multiple);
        axis.tile = axis.extent.div_ceil(tiles).next_multiple_of(multiple);
    }
}

/// The position of the axis that ends the contiguous runs of a block in `tensor`.
fn nearest_open(axes: &[Axis], tensor: usize) -> Option<usize> {
    let open = (0..axes.len()).filter(|&position| axes[position].tile < axes[position].extent);
    open.min_by_key(|&position| axes[position].distance(tensor))
}
