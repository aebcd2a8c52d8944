//! How far the results of two right alternatives can lie apart, on the scratch tensors' random data.

use crate::plan::route::Route;
use crate::{Complex, ComputeType, DType, bf16, f16};

/// How many times the likely rounding error two results may differ by.
const SAFETY_FACTOR: f64 = 16.0;

/// Two right results, each rounded once to the output's type, differ by at most one unit in the last
/// place. This allows for a rounded intermediate too.
const OUTPUT_ULPS: f64 = 2.0;

/// This many results do not all cancel by chance, so their size is a fair measure.
const MANY_RESULTS: usize = 16;

/// The share of that size beyond which cancellation excuses no error. Otherwise a maximum or a mean,
/// which is far smaller than a sum of its terms, could be anything.
const MOST_CANCELLATION: f64 = 1.0 / 16.0;

const TF32_EPSILON: f64 = 1.0 / 1024.0;
/// Single precision that is emulated by a few narrower products loses about three bits.
const EMULATED_EPSILON: f64 = 8.0 * f32::EPSILON as f64;

pub(super) struct Tolerance {
    /// The error of the arithmetic, as a share of the results' typical size.
    relative: f64,
    /// The typical size of a sum of the terms, should the few results there are happen to cancel.
    least_scale: f64,
}

impl Tolerance {
    pub(super) fn of(route: &Route) -> Self {
        let (mut factors, mut sums, mut terms) = (0f64, 0f64, 0.0);
        route.for_each_call(1, &mut |work, _| {
            let (nest, program) = (work.nest(), work.nest().program());
            let types = (0..program.instructions().len()).map(|value| program.dtype(value).real());
            // Halves are only loaded and stored, so the arithmetic is in a wider type.
            let is_single =
                types.chain(work.sum_type().map(DType::real)).any(|dtype| dtype == DType::F32);
            sums = sums.max(if is_single { f32::EPSILON.into() } else { f64::EPSILON });
            factors = factors.max(match work.descriptor().map(|it| it.compute_type()) {
                Some(ComputeType::BF16) => bf16::EPSILON.to_f64(),
                Some(ComputeType::F16 | ComputeType::TF32) => TF32_EPSILON,
                Some(ComputeType::TF32x3 | ComputeType::F16x4) => EMULATED_EPSILON,
                _ => 0.0,
            });
            terms += work.table().map_or(nest.reduced_size() as f64, |it| it.longest_sum());
        });
        // Errors of either sign add up as a random walk, and so do the terms.
        Self {
            relative: SAFETY_FACTOR * (factors + sums * terms.sqrt()),
            least_scale: terms.sqrt() / 2.0,
        }
    }
}

/// One output of the reference.
pub(super) struct Expected {
    bytes: Vec<u8>,
    dtype: DType,
    /// The root mean square of its finite elements.
    scale: f64,
}

impl Expected {
    pub(super) fn new(bytes: Vec<u8>, dtype: DType) -> Self {
        let values = bytes.chunks_exact(dtype.size()).filter_map(|element| decode(element, dtype));
        let squares = values.map(|value| value.norm_sqr()).filter(|square| square.is_finite());
        let (sum, count) = squares.fold((0.0, 1e-300), |(sum, count), it| (sum + it, count + 1.0));
        Self { scale: f64::sqrt(sum / count), bytes, dtype }
    }

    /// Says which of `found`, the elements from `start` on, is the first that is too far off.
    pub(super) fn difference(
        &self,
        start: usize,
        found: &[u8],
        tolerance: &Tolerance,
    ) -> Option<String> {
        let (dtype, size) = (self.dtype, self.dtype.size());
        let expected = &self.bytes[start * size..][..found.len()];
        if expected == found {
            return None;
        }
        let mut floor = tolerance.relative * tolerance.least_scale;
        if self.bytes.len() >= MANY_RESULTS * size {
            floor = floor.min(MOST_CANCELLATION * self.scale);
        }
        let is_near = |expected: f64, found: f64| {
            let arithmetic = floor.max(tolerance.relative * self.scale.max(expected.abs()));
            let allowed = OUTPUT_ULPS * epsilon(dtype) * expected.abs() + arithmetic;
            let is_same = expected == found || expected.is_nan() && found.is_nan();
            is_same || expected.is_finite() && (expected - found).abs() <= allowed
        };
        let pairs = expected.chunks_exact(size).zip(found.chunks_exact(size));
        (start..).zip(pairs).find_map(|(index, (expected, found))| {
            match decode(expected, dtype).zip(decode(found, dtype)) {
                None if expected == found => None,
                None => Some(format!("element {index} is another {dtype}")),
                Some((it, found)) if is_near(it.re, found.re) && is_near(it.im, found.im) => None,
                Some((it, found)) if dtype.is_complex() => {
                    Some(format!("element {index} is {found}, not {it}"))
                }
                Some((it, found)) => {
                    Some(format!("element {index} is {}, not {}", found.re, it.re))
                }
            }
        })
    }
}

fn epsilon(dtype: DType) -> f64 {
    match dtype.real() {
        DType::F16 => f16::EPSILON.to_f64(),
        DType::BF16 => bf16::EPSILON.to_f64(),
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

/// None for the types whose results are exact.
#[inline]
fn decode(element: &[u8], dtype: DType) -> Option<Complex<f64>> {
    use bytemuck::pod_read_unaligned as read;
    Some(match dtype {
        DType::F16 => read::<f16>(element).to_f64().into(),
        DType::BF16 => read::<bf16>(element).to_f64().into(),
        DType::F32 => f64::from(read::<f32>(element)).into(),
        DType::F64 => read::<f64>(element).into(),
        DType::ComplexF32 => {
            Complex::new(read::<f32>(&element[..4]).into(), read::<f32>(&element[4..]).into())
        }
        DType::ComplexF64 => read(element),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_far_smaller_than_a_sum_of_their_terms_are_still_checked() {
        let tolerance = Tolerance { relative: 2e-3, least_scale: 500.0 };
        let means = |value: f32| bytemuck::cast_slice(&[value; MANY_RESULTS]).to_vec();
        let expected = Expected::new(means(7e-4), DType::F32);
        assert_eq!(expected.difference(0, &means(7.01e-4), &tolerance), None);
        assert!(expected.difference(0, &means(0.0), &tolerance).is_some());
    }
}
