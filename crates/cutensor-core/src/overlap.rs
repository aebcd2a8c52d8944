//! Whether two strided tensors share memory.
//!
//! That is whether a bounded linear Diophantine equation has a solution, as NumPy's `mem_overlap.c` poses it.

use crate::TensorDescriptor;

/// Steps of the search before it gives up. Slices of one packed array need a few for each axis.
const SEARCH_BUDGET: usize = 1 << 16;

/// Two tensors have at most 63 axes each with an extent above 1.
const MAX_TERMS: usize = 128;

/// Whether any byte belongs to both tensors, whose elements at index zero are at the given byte
/// addresses. Interleaved tensors are told apart; a case too hard to decide counts as overlapping.
pub fn may_overlap(
    first: &TensorDescriptor,
    first_address: i128,
    second: &TensorDescriptor,
    second_address: i128,
) -> bool {
    if first.element_count() == 0 || second.element_count() == 0 {
        return false;
    }
    let size = |tensor: &TensorDescriptor| tensor.dtype().size() as i128;
    let first_start = first_address + first.span().start as i128 * size(first);
    let first_end = first_address + first.span().end as i128 * size(first);
    let second_start = second_address + second.span().start as i128 * size(second);
    let second_end = second_address + second.span().end as i128 * size(second);
    if first_end <= second_start || second_end <= first_start {
        return false;
    }
    // Walk up from the first's lowest byte and down from the second's highest. They meet if some
    // multiples of the strides add up to the distance between those bytes.
    let mut terms = [BoundedStep::default(); MAX_TERMS];
    terms[0] = BoundedStep { step: 1, most: (size(first) + size(second) - 2) as u128 };
    let mut count = 1;
    for tensor in [first, second] {
        for (extent, stride) in tensor.axes().filter(|&(extent, stride)| extent > 1 && stride != 0)
        {
            let step = stride.unsigned_abs() as u128 * size(tensor) as u128;
            let index = terms[..count].iter().position(|term| term.step == step).unwrap_or(count);
            count = count.max(index + 1);
            terms[index] = BoundedStep { step, most: terms[index].most + extent as u128 - 1 };
        }
    }
    terms[..count].sort_unstable_by_key(|term| std::cmp::Reverse(term.step));
    can_reach(&terms[..count], (second_end - 1 - first_start) as u128, &mut { SEARCH_BUDGET })
}

/// Numbers `parts`, each a tensor and its byte address, so that those with different numbers share
/// no byte. Every number is the position of a part. Disjoint blocks of one strided array each get
/// their own, in close to linear time, where asking [`may_overlap`] of every pair is quadratic.
pub(crate) fn regions(parts: &[(&TensorDescriptor, i128)]) -> Vec<usize> {
    let size = |part: usize| parts[part].0.dtype().size() as i128;
    let lowest = |part: usize| parts[part].1 + parts[part].0.span().start as i128 * size(part);
    let walks = |part: usize| {
        let axes = parts[part].0.axes().filter(|&(extent, stride)| extent > 1 && stride != 0);
        axes.map(move |(extent, stride)| (extent as i128 - 1, (stride as i128).abs() * size(part)))
    };
    let mut numbers: Vec<usize> = (0..parts.len()).collect();
    let occupied = (0..parts.len()).filter(|&part| parts[part].0.element_count() > 0);
    // Addresses that differ modulo any period differ. Taking each stride in turn as the period
    // separates first the rows of blocks, and then the blocks within a row.
    let mut pending = vec![(occupied.collect::<Vec<_>>(), i128::MAX)];
    while let Some((members, period)) = pending.pop() {
        let origin = members.iter().map(|&part| lowest(part)).min().unwrap_or(0);
        let folded = |&part: &usize| {
            let start = (lowest(part) - origin) % period;
            let moving = walks(part).filter(|(_, step)| step % period != 0);
            let end = start + size(part) + moving.map(|(most, step)| most * step).sum::<i128>();
            if end <= period { (start, end, part) } else { (0, period, part) }
        };
        let mut ranges: Vec<_> = members.iter().map(folded).collect();
        ranges.sort_unstable();
        let mut reach = 0;
        let runs = ranges.chunk_by(|&(_, end, _), &(start, ..)| {
            reach = end.max(reach);
            start < reach
        });
        for run in runs {
            run.iter().for_each(|&(.., part)| numbers[part] = run[0].2);
            let members = run.iter().map(|&(.., part)| part);
            // At least halving the period bounds the rounds.
            let steps = members.clone().flat_map(walks).map(|(_, step)| step);
            if let Some(next) = steps.filter(|&step| run.len() > 1 && step <= period / 2).max() {
                pending.push((members.collect(), next));
            }
        }
    }
    numbers
}

/// One term of the equation: `step` bytes, taken from zero to `most` times.
#[derive(Clone, Copy, Default)]
struct BoundedStep {
    step: u128,
    most: u128,
}

/// Whether `terms`, coarsest first, can add up to `distance`, or the budget ends before that is known.
///
/// It divides the terms in two. The coarse ones add up to a multiple of their greatest common divisor, and
/// only a few multiples leave a remainder that the fine ones can reach. For slices of one array, a
/// division between two axes leaves one or two.
fn can_reach(terms: &[BoundedStep], distance: u128, budget: &mut usize) -> bool {
    let whole_reach: u128 = terms.iter().map(|term| term.step * term.most).sum();
    let (mut divisor, mut coarse_reach) = (0, 0);
    let cuts = (1..).zip(terms).map(|(cut, term)| {
        divisor = gcd(divisor, term.step);
        coarse_reach += term.step * term.most;
        let fewest = distance.saturating_sub(whole_reach - coarse_reach).div_ceil(divisor);
        (cut, divisor, fewest..coarse_reach.min(distance) / divisor + 1)
    });
    // The cut after the last term divides nothing, but may show that there is no way.
    let choice = cuts.min_by_key(|(cut, _, times)| {
        (!times.is_empty(), *cut == terms.len(), times.end.saturating_sub(times.start))
    });
    let Some((cut, divisor, mut times)) = choice else {
        return distance == 0;
    };
    if terms.len() == 1 {
        return !times.is_empty();
    }
    times.any(|times| {
        *budget = budget.saturating_sub(1);
        *budget == 0
            || can_reach(&terms[cut..], distance - times * divisor, budget)
                && can_reach(&terms[..cut], times * divisor, budget)
    })
}

fn gcd(first: u128, second: u128) -> u128 {
    if second == 0 { first } else { gcd(second, first % second) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::DType;

    #[test]
    fn parts_that_share_a_byte_share_a_region() {
        let mut rng = fastrand::Rng::with_seed(6);
        let mut interleaved = 0;
        for _ in 0..3000 {
            let strides = [24, 12, 5, 4, 1, 1, 0, -12, -1];
            let mut part = |_| {
                let extents = [rng.usize(..4), rng.usize(1..3)];
                let strides = [(); 2].map(|()| strides[rng.usize(..strides.len())]);
                let dtype = [DType::U8, DType::U8, DType::F16][rng.usize(..3)];
                (TensorDescriptor::strided(&extents, &strides, dtype).unwrap(), rng.i128(-20..20))
            };
            let parts = [0; 3].map(&mut part);
            let numbers = regions(&parts.each_ref().map(|(tensor, address)| (tensor, *address)));
            for (first, second) in [(0, 1), (0, 2), (1, 2)] {
                let ((a, a_at), (b, b_at)) = (&parts[first], &parts[second]);
                if numbers[first] != numbers[second] {
                    assert!(!may_overlap(a, *a_at, b, *b_at), "{parts:?}");
                    interleaved += usize::from(a_at.abs_diff(*b_at) < 4 && a.span().len() > 8);
                }
            }
        }
        assert!(interleaved > 50, "{interleaved}");
    }

    #[test]
    fn every_block_of_an_array_has_its_own_region() {
        // Sections of 1, 2, 3 and 4 on each axis of a 10x10x10 array, with some blocks left out.
        let starts = [0, 1, 3, 6];
        let blocks: Vec<_> = (0..64usize)
            .filter(|block| block % 5 != 0)
            .map(|block| {
                let [i, j, k] = [block / 16, block / 4 % 4, block % 4];
                let extents = [i + 1, j + 1, k + 1];
                let tensor = TensorDescriptor::strided(&extents, &[100, 10, 1], DType::F32);
                (tensor.unwrap(), 4 * (7 + 100 * starts[i] + 10 * starts[j] + starts[k]))
            })
            .collect();
        let parts: Vec<_> = blocks.iter().map(|(tensor, address)| (tensor, *address)).collect();
        assert_eq!(BTreeSet::from_iter(regions(&parts)).len(), parts.len());
    }
}
