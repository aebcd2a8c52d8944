//! Which blocks a tensor stores, and where.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::keys::{Keys, hash};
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

#[derive(Debug)]
struct Pattern {
    layout: Layout,
    /// Made on first use. Planning reads the flat lists.
    blocks: OnceLock<Vec<Block>>,
    fingerprint: OnceLock<u64>,
}

/// The lists have an entry for each block, or for each axis of each block in turn.
#[derive(Clone, Debug, Eq, PartialEq)]
struct Layout {
    sections: Vec<Vec<usize>>,
    coordinates: Keys,
    extents: Vec<usize>,
    strides: Vec<isize>,
    /// From the buffer's element at index zero. Only a dense tensor's can be negative.
    offsets: Vec<isize>,
    sizes: Vec<usize>,
    /// It holds every element of every block.
    buffer: TensorDescriptor,
    /// Whether the blocks are row-major and follow one another.
    is_packed: bool,
    /// Whether the buffer is the tensor itself.
    is_dense: bool,
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.layout == other.layout
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Layout { coordinates, offsets, buffer, .. } = &self.layout;
        let words =
            || coordinates.flat().iter().copied().chain(offsets.iter().map(|&it| it as usize));
        (self.fingerprint.get_or_init(|| hash(words())), buffer).hash(state);
    }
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
        let sections: Vec<_> = sections.into_iter().map(|it| it.as_ref().to_vec()).collect();
        let mut coordinates = Keys::with_capacity(sections.len(), 0);
        for (block, place) in blocks.into_iter().enumerate() {
            let place = place.as_ref();
            check_coordinates(&sections, block, place)?;
            let first = coordinates.insert(place.iter().copied());
            if first != block {
                let coordinates = place.into();
                return Err(Mistake::Duplicate { first, second: block, coordinates }.into());
            }
        }
        Self::packed(sections, coordinates, dtype)
    }

    /// A dense tensor, to mix with block-sparse ones. An execution takes it as it is, so `tensor` is
    /// its [buffer](Self::buffer). It has one block here, and an operation cuts each of its axes into
    /// the sections that the other tensors have there.
    ///
    /// ```
    /// # use cutensor_core as cutensor;
    /// use cutensor::{BlockSparseDescriptor, DType, OperationDescriptor, TensorDescriptor};
    ///
    /// // From blocks to a dense matrix, with zeros between them.
    /// let blocks = BlockSparseDescriptor::new([[2, 3], [2, 3]], [[0, 0], [1, 1]], DType::F64)?;
    /// let dense = BlockSparseDescriptor::dense(&TensorDescriptor::contiguous(&[5, 5], DType::F64)?);
    /// let copy = OperationDescriptor::block_sparse_einsum("ij->ij", &[blocks])?.with_output_blocks(dense)?;
    /// assert_eq!(copy.output().extents(), [5, 5]);
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    pub fn dense(tensor: &TensorDescriptor) -> Self {
        let mut coordinates = Keys::with_capacity(tensor.rank(), 1);
        coordinates.insert(std::iter::repeat_n(0, tensor.rank()));
        Self::of(Layout {
            sections: tensor.extents().iter().map(|&extent| vec![extent]).collect(),
            coordinates,
            extents: tensor.extents().into(),
            strides: tensor.strides().into(),
            offsets: vec![0],
            sizes: vec![tensor.element_count()],
            buffer: tensor.clone(),
            is_packed: false,
            is_dense: true,
        })
    }

    fn of(layout: Layout) -> Self {
        Self(Arc::new(Pattern { layout, blocks: OnceLock::new(), fingerprint: OnceLock::new() }))
    }

    /// The coordinates are within the sections.
    pub(super) fn packed(
        sections: Vec<Vec<usize>>,
        coordinates: Keys,
        dtype: DType,
    ) -> Result<Self> {
        let (rank, count) = (sections.len(), coordinates.len());
        let (mut extents, mut strides) = (vec![0; rank * count], vec![0; rank * count]);
        let (mut offsets, mut sizes) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let (most, mut length) = (isize::MAX as usize / dtype.size(), 0usize);
        for block in 0..count {
            let own = block * rank..(block + 1) * rank;
            let (extents, strides) = (&mut extents[own.clone()], &mut strides[own]);
            let (mut stride, mut is_empty) = (1usize, false);
            for (axis, &section) in coordinates.row(block).iter().enumerate().rev() {
                (extents[axis], strides[axis]) = (sections[axis][section], stride as isize);
                stride = stride.saturating_mul(extents[axis].max(1));
                is_empty |= extents[axis] == 0;
            }
            if stride > most {
                TensorDescriptor::contiguous(extents, dtype)
                    .map_err(|cause| Mistake::Layout { block, cause })?;
            }
            let (offset, size) = (length, if is_empty { 0 } else { stride });
            length += size;
            if length > isize::MAX as usize {
                return Err(Mistake::Offset { block, offset }.into());
            }
            offsets.push(offset as isize);
            sizes.push(size);
        }
        check_sections(&sections)?;
        let buffer = TensorDescriptor::contiguous(&[length], dtype)?;
        let (is_packed, is_dense) = (true, false);
        Ok(Self::of(Layout {
            sections,
            coordinates,
            extents,
            strides,
            offsets,
            sizes,
            buffer,
            is_packed,
            is_dense,
        }))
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
        let (expected, found) = (self.block_count(), layouts.len());
        if expected != found {
            return Err(Mistake::LayoutCount { expected, found }.into());
        }
        let (mut offsets, mut strides, mut length) = (vec![], vec![], 0);
        for (block, (offset, own)) in layouts.into_iter().enumerate() {
            let tensor = TensorDescriptor::strided(self.extents(block), own.as_ref(), self.dtype())
                .map_err(|cause| Mistake::Layout { block, cause })?;
            if tensor.element_count() > 0 {
                let reach = reach(&tensor, offset as i128);
                if reach.start < 0 || reach.end > isize::MAX as i128 {
                    return Err(Mistake::Offset { block, offset }.into());
                }
                length = length.max(reach.end as usize);
            }
            offsets.push(offset as isize);
            strides.extend(tensor.strides());
        }
        let is_as_given = |packed: Self| {
            (&packed.layout().offsets, &packed.layout().strides) == (&offsets, &strides)
        };
        let is_packed = self.repacked(self.dtype()).is_ok_and(is_as_given);
        let buffer = TensorDescriptor::contiguous(&[length], self.dtype())?;
        Ok(Self::of(Layout {
            offsets,
            strides,
            buffer,
            is_packed,
            is_dense: false,
            ..self.layout().clone()
        }))
    }

    fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.buffer().dtype()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.sections().len()
    }

    /// For each axis, the extent of each section.
    pub fn sections(&self) -> &[Vec<usize>] {
        &self.layout().sections
    }

    /// The stored blocks, in the order that they were given.
    pub fn blocks(&self) -> &[Block] {
        self.0
            .blocks
            .get_or_init(|| (0..self.block_count()).map(|it| self.make_block(it)).collect())
    }

    /// The block at `coordinates`, if it is stored.
    pub fn block(&self, coordinates: &[usize]) -> Option<&Block> {
        let keys = Some(&self.layout().coordinates).filter(|_| coordinates.len() == self.rank())?;
        Some(&self.blocks()[keys.find(coordinates.iter().copied())?])
    }

    fn make_block(&self, block: usize) -> Block {
        let tensor =
            TensorDescriptor::strided(self.extents(block), self.strides(block), self.dtype());
        Block {
            coordinates: self.coordinates(block).into(),
            tensor: tensor.expect("each block was checked when it was laid out"),
            offset: self.offset(block) as usize,
        }
    }

    /// The layout of the view that an execution takes: a vector that holds all the blocks.
    pub fn buffer(&self) -> &TensorDescriptor {
        &self.layout().buffer
    }

    pub(crate) fn block_count(&self) -> usize {
        self.layout().coordinates.len()
    }

    pub(super) fn keys(&self) -> &Keys {
        &self.layout().coordinates
    }

    #[inline]
    pub(super) fn coordinates(&self, block: usize) -> &[usize] {
        self.layout().coordinates.row(block)
    }

    #[inline]
    pub(super) fn extents(&self, block: usize) -> &[usize] {
        &self.layout().extents[block * self.rank()..][..self.rank()]
    }

    #[inline]
    pub(super) fn strides(&self, block: usize) -> &[isize] {
        &self.layout().strides[block * self.rank()..][..self.rank()]
    }

    #[inline]
    pub(super) fn offset(&self, block: usize) -> isize {
        self.layout().offsets[block]
    }

    #[inline]
    pub(super) fn size(&self, block: usize) -> usize {
        self.layout().sizes[block]
    }

    pub(super) fn is_dense(&self) -> bool {
        self.layout().is_dense
    }

    pub(super) fn is_packed(&self) -> bool {
        self.layout().is_packed
    }

    /// The blocks that have elements.
    pub(super) fn occupied(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.block_count()).filter(|&block| self.size(block) > 0)
    }

    /// The same blocks, packed.
    pub(super) fn repacked(&self, dtype: DType) -> Result<Self> {
        Self::packed(self.sections().into(), self.keys().clone(), dtype)
    }

    /// The packed tensor of just these blocks.
    pub(super) fn subset(&self, blocks: impl Iterator<Item = usize>) -> Result<Self> {
        Self::new(self.sections(), blocks.map(|block| self.coordinates(block)), self.dtype())
    }

    /// Just these blocks, where they are.
    pub(super) fn restricted(&self, blocks: &[usize]) -> Result<Self> {
        let offsets = blocks.iter().map(|&block| self.offset(block)).collect();
        let strides = blocks.iter().flat_map(|&block| self.strides(block)).copied().collect();
        Ok(self.subset(blocks.iter().copied())?.moved(offsets, strides, self.buffer().clone()))
    }

    /// These blocks of a dense tensor that is cut into `sections`, in the same buffer.
    pub(super) fn cut(&self, sections: Vec<Vec<usize>>, coordinates: Keys) -> Result<Self> {
        let (buffer, count) = (self.buffer().clone(), coordinates.len());
        let before =
            |total: &mut usize, extent: &usize| Some(std::mem::replace(total, *total + extent));
        let starts: Vec<Vec<_>> =
            sections.iter().map(|it| it.iter().scan(0, before).collect()).collect();
        // Only an empty block can be out of reach.
        let offset = |block| {
            let axes = coordinates.row(block).iter().zip(&starts).zip(buffer.strides());
            axes.map(|((&at, starts), it)| it.wrapping_mul(starts[at] as isize))
                .fold(0, isize::wrapping_add)
        };
        let (offsets, strides) = ((0..count).map(offset).collect(), buffer.strides().repeat(count));
        Ok(Self::packed(sections, coordinates, self.dtype())?.moved(offsets, strides, buffer))
    }

    /// The elements whose indices agree along all the axes that have the same entry in `firsts`, in the
    /// same buffer; and the blocks that they are from. An entry is the first axis with that label.
    pub(super) fn diagonal(&self, firsts: &[usize]) -> Result<(Self, Vec<usize>)> {
        let kept = || (0..self.rank()).filter(|&axis| firsts[axis] == axis);
        let is_on_diagonal = |&block: &usize| {
            let place = self.coordinates(block);
            firsts.iter().zip(place).all(|(&first, &section)| place[first] == section)
        };
        let blocks: Vec<_> = self.occupied().filter(is_on_diagonal).collect();
        let (mut coordinates, mut strides) =
            (Keys::with_capacity(kept().count(), blocks.len()), vec![]);
        for &block in &blocks {
            coordinates.insert(kept().map(|axis| self.coordinates(block)[axis]));
            strides.extend(kept().map(|first| {
                let walked = (0..self.rank())
                    .filter(|&it| firsts[it] == first && self.extents(block)[it] > 1);
                walked.map(|axis| self.strides(block)[axis]).sum::<isize>()
            }));
        }
        let sections = kept().map(|axis| self.sections()[axis].clone()).collect();
        let offsets = blocks.iter().map(|&block| self.offset(block)).collect();
        let packed = Self::packed(sections, coordinates, self.dtype())?;
        Ok((packed.moved(offsets, strides, self.buffer().clone()), blocks))
    }

    /// The places are those of elements of `buffer`.
    fn moved(&self, offsets: Vec<isize>, strides: Vec<isize>, buffer: TensorDescriptor) -> Self {
        Self::of(Layout { offsets, strides, buffer, is_packed: false, ..self.layout().clone() })
    }

    /// Checks that no element is stored twice. Blocks may interleave, as windows of a matrix do.
    pub(super) fn check_writable(&self) -> Result<(), Mistake> {
        if self.is_packed() {
            return Ok(());
        }
        let address = |block: &Block| (block.offset * self.dtype().size()) as i128;
        let mut blocks: Vec<_> = self.occupied().map(|it| (it, &self.blocks()[it])).collect();
        blocks.sort_by_key(|(_, block)| block.reach().start);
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

fn check_coordinates(
    sections: &[Vec<usize>],
    block: usize,
    place: &[usize],
) -> Result<(), Mistake> {
    if place.len() != sections.len() {
        let (coordinates, rank) = (place.into(), sections.len());
        return Err(Mistake::CoordinateCount { block, coordinates, rank });
    }
    match (0..place.len()).find(|&axis| place[axis] >= sections[axis].len()) {
        Some(axis) => {
            let (coordinates, count) = (place.into(), sections[axis].len());
            Err(Mistake::NoSection { block, coordinates, axis, count })
        }
        None => Ok(()),
    }
}

/// The positions in the buffer that a block spans.
fn reach(tensor: &TensorDescriptor, offset: i128) -> Range<i128> {
    offset + tensor.span().start as i128..offset + tensor.span().end as i128
}

impl Block {
    /// The block's section of each axis.
    pub fn coordinates(&self) -> &[usize] {
        &self.coordinates
    }

    /// Its layout. `TensorView::block` gives a view of it.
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

    fn reach(&self) -> Range<i128> {
        reach(&self.tensor, self.offset as i128)
    }
}
