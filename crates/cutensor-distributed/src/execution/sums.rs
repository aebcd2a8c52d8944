//! A rank's part of the sum, in host memory.

use std::ops::Range;

use cutensor::{DType, Device, Result, Tensor};

/// A range of the cells' bytes, addressed as if it were all of them.
pub(crate) struct Sums {
    dtype: DType,
    start: usize,
    /// Of bytes. A tensor is aligned for any element.
    storage: Tensor,
}

impl Sums {
    /// Zeros over two ranges and what lies between.
    pub(super) fn new(dtype: DType, first: &Range<usize>, second: &Range<usize>) -> Result<Self> {
        let ranges = || [first, second].into_iter().filter(|range| !range.is_empty());
        let start = ranges().map(|range| range.start).min().unwrap_or(0);
        let end = ranges().map(|range| range.end).max().unwrap_or(0);
        let storage = Tensor::zeros(&Device::cpu_serial(), &[end - start], DType::U8)?;
        Ok(Self { dtype, start, storage })
    }

    pub(crate) fn get(&self, range: Range<usize>) -> &[u8] {
        let bytes = self.storage.as_slice().expect("the storage is bytes on the host");
        &bytes[self.local(range)]
    }

    pub(crate) fn get_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        let range = self.local(range);
        &mut self.storage.as_mut_slice().expect("the storage is bytes on the host")[range]
    }

    fn local(&self, range: Range<usize>) -> Range<usize> {
        if range.is_empty() { 0..0 } else { range.start - self.start..range.end - self.start }
    }

    /// Adds `terms`, which need not be aligned, to the elements from the byte `start` on.
    pub(crate) fn add(&mut self, start: usize, terms: &[u8]) {
        let dtype = self.dtype;
        let sums = self.get_mut(start..start + terms.len());
        macro_rules! add {
            ($type:ty, $add:expr) => {
                for (sum, term) in sums.as_chunks_mut().0.iter_mut().zip(terms.as_chunks().0) {
                    let [x, y] = [*sum, *term].map(<$type>::from_ne_bytes);
                    *sum = $add(x, y).to_ne_bytes();
                }
            };
        }
        // Arithmetic is never in a half type, and a wrapping sum has the same bits with either sign.
        match (dtype.real(), dtype.size()) {
            (DType::F32, _) => add!(f32, |x: f32, y| x + y),
            (DType::F64, _) => add!(f64, |x: f64, y| x + y),
            (DType::Bool, _) => add!(u8, |x, y| u8::from(x != 0 || y != 0)),
            (_, 1) => add!(u8, u8::wrapping_add),
            (_, 2) => add!(u16, u16::wrapping_add),
            (_, 4) => add!(u32, u32::wrapping_add),
            _ => add!(u64, u64::wrapping_add),
        }
    }
}
