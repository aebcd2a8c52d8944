//! Sizes and orders of a nest's axes.

use cutensor_core::nest::Nest;

/// The number of points in the space of `axes`.
pub(super) fn size(nest: &Nest, axes: &[usize]) -> usize {
    axes.iter().map(|&axis| nest.extents()[axis]).product()
}

/// The axes along which `strides` move, from the longest step to the shortest.
pub(super) fn memory_order(strides: &[isize]) -> Vec<usize> {
    let mut axes: Vec<usize> = (0..strides.len()).filter(|&axis| strides[axis] != 0).collect();
    axes.sort_by_key(|&axis| std::cmp::Reverse(strides[axis].unsigned_abs()));
    axes
}

/// Strides that pack `axes`, outermost first, with no gaps; zero for the nest's other axes.
pub(super) fn dense_strides(nest: &Nest, axes: &[usize]) -> Vec<isize> {
    let mut strides = vec![0; nest.extents().len()];
    for (position, &axis) in axes.iter().enumerate() {
        strides[axis] = size(nest, &axes[position + 1..]) as isize;
    }
    strides
}

/// The number of distinct points at which a tensor with these strides is accessed.
pub(super) fn reach(nest: &Nest, strides: &[isize]) -> usize {
    size(nest, &memory_order(strides))
}
