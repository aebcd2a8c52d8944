//! Recognises codes and their scales among the factors of a sum of products.

use crate::{DType, OperandDescriptor};

impl OperandDescriptor {
    /// Whether this may be the scales of `codes`: floats along some of the modes of 8-bit integers.
    /// Multiplying the two in a step of their own would store every code dequantised.
    pub(crate) fn scales(&self, codes: &Self) -> bool {
        let is_shared = |axis| codes.labelled_extents().any(|own| own == axis);
        matches!(codes.tensor().dtype(), DType::I8 | DType::U8)
            && self.tensor().dtype().is_float()
            && self.labelled_extents().all(|axis| axis.1 == 1 || is_shared(axis))
    }
}

/// Whether `factors` are just two, once scales go with their codes. They are then one product.
pub fn is_quantised_product(factors: &[OperandDescriptor]) -> bool {
    let is_scale = |scale: &&OperandDescriptor| factors.iter().any(|codes| scale.scales(codes));
    // Two factors, of which one or both have scales.
    (3..=4).contains(&factors.len()) && factors.len() - factors.iter().filter(is_scale).count() <= 2
}
