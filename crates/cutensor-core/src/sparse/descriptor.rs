//! Which blocks a tensor stores, and where.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::mistake::Mistake;
use crate::invalid::Invalid;
use crate::overlap::{may_overlap, regions};
use crate::{DType, Result, TensorDescriptor};

/// The layout of a block-sparse tensor. Each axis is cut into *sections*, a *block* is one section
/// of every axis, and the blocks that are not listed are zero. Cloning is cheap.
///
/// The stored blocks lie in one flat [buffer](Self::buffer), which is what an execution takes.
///
/// ```
/// # use cutensor_core as cutensor;
/// use cutensor::{BlockSparseDescriptor, DType};
///
/// // A 5x5 matrix with a 2x2 and a 3x3 block on its diagonal.
/// let matrix = BlockSparseDescriptor::new([[2, 3], [2, 3]], [[0, 0], [1, 1]], DType::F64)?;
/// assert_eq!(matrix.buffer().extents(), [13]);
/// assert_eq!(matrix.blocks()[1].offset(), 4);
/// # Ok::<(), cutensor::Error>(())
/// ```
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct BlockSparseDescriptor(Arc<Pattern>);

#[derive(Debug, Eq, Hash, PartialEq)]
struct Pattern {
    sections: Vec<Vec<usize>>,
    blocks: Vec<Block>,
    /// It holds every element of every block.
    buffer: TensorDescriptor,
}

/// One stored block of a [`BlockSparseDescriptor`].
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Block {
    coordinates: Vec<usize>,
    tensor: TensorDescriptor,
    offset: usize,
}

impl BlockSparseDescriptor {
    /// A tensor with these extents of `sections` for each axis, which stores the `blocks` at these
    /// coordinates. Blocks are row-major and packed in the order given. A section may be empty.
    ///
    /// # Errors
    /// If a block is listed twice or is in no section, the rank is above
    /// [`MAX_RANK`](TensorDescriptor::MAX_RANK), or an axis or the buffer is too long to address.
    pub fn new(
        sections: impl IntoIterator<Item = impl AsRef<[usize]>>,
        blocks: impl IntoIterator<Item = impl AsRef<[usize]>>,
        dtype: DType,
    ) -> Result<Self> {
        Self::packed(
            sections.into_iter().map(|extents| extents.as_ref().to_vec()).collect(),
            blocks.into_iter().map(|coordinates| coordinates.as_ref().to_vec()).collect(),
            dtype,
        )
    }

    fn packed(sections: Vec<Vec<usize>>, places: Vec<Vec<usize>>, dtype: DType) -> Result<Self> {
        let mut seen = HashMap::with_capacity(places.len());
        let (mut blocks, mut offset) = (Vec::with_capacity(places.len()), 0usize);
        for (block, place) in places.iter().enumerate() {
            let (extents, coordinates) = (block_extents(&sections, block, place)?, place.clone());
            if let Some(first) = seen.insert(place, block) {
                return Err(Mistake::Duplicate { first, second: block, coordinates }.into());
            }
            let tensor = TensorDescriptor::contiguous(&extents, dtype)
                .map_err(|cause| Mistake::Layout { block, cause })?;
            let next = offset.saturating_add(tensor.element_count());
            blocks.push(Block { coordinates, tensor, offset });
            offset = next;
        }
        check_sections(&sections)?;
        Self::assemble(sections, blocks, dtype)
    }

    /// The same blocks where the caller keeps them: for each, the position in the buffer of its
    /// element at index zero, and its strides. The buffer then ends with the last element of any
    /// block, and what lies between blocks is never read or written.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{BlockSparseDescriptor, DType};
    ///
    /// // The two diagonal blocks of a dense 5x5 matrix, where they lie.
    /// let packed = BlockSparseDescriptor::new([[2, 3], [2, 3]], [[0, 0], [1, 1]], DType::F64)?;
    /// let windows = packed.with_layouts([(0, [5, 1]), (12, [5, 1])])?;
    /// assert_eq!(windows.buffer().extents(), [25]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// Unless there is one layout for each block, with one stride for each axis, and no element is
    /// before the start of the buffer or too far to address.
    pub fn with_layouts(
        &self,
        layouts: impl IntoIterator<Item = (usize, impl AsRef<[isize]>)>,
    ) -> Result<Self> {
        let layouts: Vec<_> = layouts.into_iter().collect();
        let (expected, found) = (self.blocks().len(), layouts.len());
        if expected != found {
            return Err(Mistake::LayoutCount { expected, found }.into());
        }
        let mut blocks = self.blocks().to_vec();
        for (block, (moved, (offset, strides))) in blocks.iter_mut().zip(layouts).enumerate() {
            moved.offset = offset;
            moved.tensor =
                TensorDescriptor::strided(moved.tensor.extents(), strides.as_ref(), self.dtype())
                    .map_err(|cause| Mistake::Layout { block, cause })?;
        }
        Self::assemble(self.0.sections.clone(), blocks, self.dtype())
    }

    fn assemble(sections: Vec<Vec<usize>>, blocks: Vec<Block>, dtype: DType) -> Result<Self> {
        let mut length = 0;
        for (index, block) in blocks.iter().enumerate().filter(|(_, block)| !block.is_empty()) {
            let reach = block.reach();
            if reach.start < 0 || reach.end > isize::MAX as i128 {
                return Err(Mistake::Offset { block: index, offset: block.offset }.into());
            }
            length = length.max(reach.end as usize);
        }
        let buffer = TensorDescriptor::contiguous(&[length], dtype)?;
        Ok(Self(Arc::new(Pattern { sections, blocks, buffer })))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.buffer.dtype()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.0.sections.len()
    }

    /// For each axis, the extent of each section.
    pub fn sections(&self) -> &[Vec<usize>] {
        &self.0.sections
    }

    /// The stored blocks, in the order that they were given.
    pub fn blocks(&self) -> &[Block] {
        &self.0.blocks
    }

    /// The layout of the view that an execution takes: a vector that holds all the blocks.
    pub fn buffer(&self) -> &TensorDescriptor {
        &self.0.buffer
    }

    /// The blocks that have elements, each with its position in the list.
    pub(super) fn occupied(&self) -> impl Iterator<Item = (usize, &Block)> {
        self.blocks().iter().enumerate().filter(|(_, block)| !block.is_empty())
    }

    /// The same, from the start of the buffer to its end.
    pub(super) fn occupied_by_address(&self) -> Vec<(usize, &Block)> {
        let mut blocks: Vec<_> = self.occupied().collect();
        blocks.sort_by_key(|(_, block)| block.reach().start);
        blocks
    }

    /// Checks that no element is stored twice. Blocks may interleave, as windows of a matrix do.
    pub(super) fn check_writable(&self) -> Result<(), Mistake> {
        let address = |block: &Block| (block.offset * self.dtype().size()) as i128;
        let blocks = self.occupied_by_address();
        let parts: Vec<_> =
            blocks.iter().map(|(_, block)| (&block.tensor, address(block))).collect();
        let mut open_in: Vec<Vec<(usize, &Block)>> = vec![Vec::new(); blocks.len()];
        for (&(index, block), region) in blocks.iter().zip(regions(&parts)) {
            let open = &mut open_in[region];
            if !block.tensor.has_distinct_elements() {
                return Err(Mistake::SelfOverlap { block: index });
            }
            open.retain(|(_, earlier)| earlier.reach().end > block.reach().start);
            let clash = open.iter().find(|(_, earlier)| {
                may_overlap(&earlier.tensor, address(earlier), &block.tensor, address(block))
            });
            if let Some(&(other, _)) = clash {
                return Err(Mistake::Overlap { first: other.min(index), second: other.max(index) });
            }
            open.push((index, block));
        }
        Ok(())
    }
}

fn check_sections(sections: &[Vec<usize>]) -> Result<()> {
    let (rank, limit) = (sections.len(), TensorDescriptor::MAX_RANK);
    if rank > limit {
        return Err(Invalid::Rank { rank, limit }.into());
    }
    for (axis, extents) in sections.iter().enumerate() {
        let total: u128 = extents.iter().map(|&extent| extent as u128).sum();
        if total > isize::MAX as u128 {
            return Err(Mistake::AxisTooLong { axis, total }.into());
        }
    }
    Ok(())
}

fn block_extents(sections: &[Vec<usize>], block: usize, place: &[usize]) -> Result<Vec<usize>> {
    if place.len() != sections.len() {
        let (coordinates, rank) = (place.into(), sections.len());
        return Err(Mistake::CoordinateCount { block, coordinates, rank }.into());
    }
    let extent = |axis: usize| {
        sections[axis].get(place[axis]).copied().ok_or_else(|| {
            let (coordinates, count) = (place.into(), sections[axis].len());
            Mistake::NoSection { block, coordinates, axis, count }.into()
        })
    };
    (0..place.len()).map(extent).collect()
}

impl Block {
    /// The block's section of each axis.
    pub fn coordinates(&self) -> &[usize] {
        &self.coordinates
    }

    /// Its layout. With the [offset](Self::offset), that makes a dense view of it in the buffer.
    pub fn tensor(&self) -> &TensorDescriptor {
        &self.tensor
    }

    /// The position in the buffer of its element at index zero.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Whether one of its sections is empty, so that it has no elements.
    pub fn is_empty(&self) -> bool {
        self.tensor.element_count() == 0
    }

    /// The positions in the buffer that it spans.
    fn reach(&self) -> Range<i128> {
        let (offset, span) = (self.offset as i128, self.tensor.span());
        offset + span.start as i128..offset + span.end as i128
    }
}
