//! The types that the comparison runs in, and what it takes for results to agree.

use std::ffi::c_void;

use anyhow::{Result, ensure};
use cutensor::cudarc_0_19::cudarc::driver::{DeviceRepr, ValidAsZeroBits};
use cutensor::{DType, Element, f16};
use cutensor_sys::cudaDataType_t;

pub trait Real: Element + bytemuck::Pod + DeviceRepr + ValidAsZeroBits + Into<f64> {
    const CODE: cudaDataType_t;
    /// How far sums in another order may differ, as a share of the largest element.
    const TOLERANCE: f64;

    fn from_f32(value: f32) -> Self;

    /// Pointers to one and zero in the type that NVIDIA's libraries compute this one in.
    fn one_and_zero() -> [*const c_void; 2] {
        static SINGLES: [f32; 2] = [1.0, 0.0];
        static DOUBLES: [f64; 2] = [1.0, 0.0];
        [0, 1].map(|index| match Self::DTYPE {
            DType::F64 => (&raw const DOUBLES[index]).cast(),
            _ => (&raw const SINGLES[index]).cast(),
        })
    }
}

macro_rules! reals {
    ($($real:ty: $code:ident, $tolerance:literal, $convert:expr;)*) => {$(
        impl Real for $real {
            const CODE: cudaDataType_t = cudaDataType_t::$code;
            const TOLERANCE: f64 = $tolerance;

            fn from_f32(value: f32) -> Self {
                $convert(value)
            }
        }
    )*};
}

reals! {
    f16: CUDA_R_16F, 2e-2, f16::from_f32;
    f32: CUDA_R_32F, 1e-3, f32::from;
    f64: CUDA_R_64F, 1e-10, f64::from;
}

/// Fails at the first element that is off by more than `tolerance` times the largest expected.
pub fn agree<T: Real>(found: &[T], expected: &[T], tolerance: f64) -> Result<()> {
    let (count, wanted) = (found.len(), expected.len());
    ensure!(count == wanted, "it has {count} elements and not {wanted}");
    // Inputs are of the order of one, so a smaller result has lost digits to cancellation.
    let largest = expected.iter().map(|&value| f64::abs(value.into())).fold(1.0, f64::max);
    for (index, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        let (found, expected): (f64, f64) = (found.into(), expected.into());
        let is_close = (found - expected).abs() <= tolerance * largest;
        ensure!(is_close, "element {index} is {found}, and {expected} on the CPU");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::agree;

    #[test]
    fn one_wrong_or_unwritten_element_is_a_disagreement() {
        let expected = [100f32, -3.0, 0.5];
        agree(&[100.05, -3.0, 0.45], &expected, 1e-3).unwrap();
        for wrong in [&[100.0, -3.0, 0.7][..], &[100.0, f32::NAN, 0.5], &[100.0, -3.0]] {
            agree(wrong, &expected, 1e-3).unwrap_err();
        }
    }
}
