use std::collections::BTreeSet;

use cutensor_core::lowering::{Buffer, Slot};
use cutensor_core::overlap::may_overlap;
use cutensor_core::{DType, ErrorKind, TensorDescriptor};
use fastrand::Rng;

use crate::{offsets, packed, strided};

fn random_tensor(generator: &mut Rng) -> TensorDescriptor {
    let extents: Vec<_> = (0..generator.usize(..4)).map(|_| generator.usize(..5)).collect();
    let strides: Vec<_> = extents.iter().map(|_| generator.isize(-9..10)).collect();
    let dtype = [DType::U8, DType::F16, DType::F32][generator.usize(..3)];
    TensorDescriptor::strided(&extents, &strides, dtype).unwrap()
}

#[test]
fn packed_layouts_have_the_usual_strides() {
    assert_eq!(packed(&[2, 3, 4]).strides(), [12, 4, 1]);
    assert_eq!(
        TensorDescriptor::column_major(&[2, 3, 4], DType::F32).unwrap().strides(),
        [1, 2, 6]
    );
}

#[test]
fn sizes_that_overflow_are_refused() {
    let refusals = [
        TensorDescriptor::contiguous(&[1 << 32, 1 << 32], DType::U8),
        TensorDescriptor::contiguous(&[1 << 61], DType::F32),
        TensorDescriptor::contiguous(&[0, usize::MAX], DType::U8),
        TensorDescriptor::contiguous(&[1; 257], DType::U8),
        TensorDescriptor::strided(&[3], &[isize::MAX], DType::U8),
        TensorDescriptor::strided(&[2], &[isize::MIN], DType::U8),
        TensorDescriptor::strided(&[2, 2], &[1 << 60, -(1 << 60)], DType::F32),
    ];
    for refusal in refusals {
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Invalid);
    }
}

#[test]
fn span_and_distinctness_agree_with_enumeration() {
    let mut generator = Rng::with_seed(1);
    for _ in 0..5000 {
        let tensor = random_tensor(&mut generator);
        let distinct: BTreeSet<_> = offsets(&tensor).into_iter().collect();
        let span =
            distinct.first().zip(distinct.last()).map_or(0..0, |(&low, &high)| low..high + 1);
        assert_eq!(tensor.span(), span, "{tensor}");
        assert!(
            !tensor.has_distinct_elements() || distinct.len() == tensor.element_count(),
            "{tensor}"
        );
    }
    assert!(strided(&[3, 1, 2], &[-2, 0, 1]).has_distinct_elements());
}

#[test]
fn overlap_agrees_with_enumeration() {
    let bytes = |tensor: &TensorDescriptor, address: isize| -> BTreeSet<isize> {
        let size = tensor.dtype().size() as isize;
        offsets(tensor)
            .into_iter()
            .flat_map(|offset| (0..size).map(move |byte| address + offset * size + byte))
            .collect()
    };
    let mut generator = Rng::with_seed(2);
    for _ in 0..10_000 {
        let (first, second, address) = (
            random_tensor(&mut generator),
            random_tensor(&mut generator),
            generator.isize(-40..40),
        );
        let expected = !bytes(&first, 0).is_disjoint(&bytes(&second, address));
        assert_eq!(
            may_overlap(&first, 0, &second, address as i128),
            expected,
            "{first}; {second} at {address}"
        );
    }
}

#[test]
fn large_interleaved_views_are_told_apart() {
    let even = strided(&[1 << 30], &[2]);
    assert!(!may_overlap(&even, 0, &even, 4));
    let half = strided(&[1 << 20, 500], &[1000, 1]);
    assert!(!may_overlap(&half, 0, &half, 2000));
    assert!(may_overlap(&half, 0, &half, 1996));

    // Rows of one array, taken at different steps, and kept apart by their columns alone.
    let rows = 6_000_000;
    let (left, right) = (strided(&[rows / 2, 3], &[12, 1]), strided(&[rows / 2, 3], &[6, 1]));
    assert!(!may_overlap(&left, 0, &right, 12) && may_overlap(&left, 0, &right, 8));
    let (even, odd) = (strided(&[rows / 2, 4], &[14, 2]), strided(&[rows / 3, 3], &[21, 2]));
    assert!(!may_overlap(&even, 0, &odd, 4) && may_overlap(&even, 0, &odd, 8));
    let [even, odd] =
        [2, 3].map(|step| strided(&[rows, 2, rows], &[(5 * step) << 25, 2 << 25, step]));
    assert!(!may_overlap(&even, 0, &odd, 4 << 25) && may_overlap(&even, 0, &odd, 8 << 25));
}

#[test]
fn a_reshaped_slot_has_the_same_elements_in_order() {
    let mut generator = Rng::with_seed(3);
    let mut reshaped = 0;
    for _ in 0..20_000 {
        let tensor = random_tensor(&mut generator);
        let extents: Vec<_> = (0..generator.usize(..4)).map(|_| generator.usize(1..7)).collect();
        if let Some(slot) = Slot::whole(Buffer::Input(0), tensor.clone()).reshape(&extents) {
            assert_eq!(offsets(slot.tensor()), offsets(&tensor), "{tensor} as {extents:?}");
            reshaped += 1;
        }
    }
    assert!(reshaped > 1000);
    let padded = Slot::whole(Buffer::Input(0), strided(&[2, 3, 4], &[20, 4, 1]));
    assert_eq!(padded.reshape(&[2, 2, 6]).unwrap().tensor().strides(), [20, 6, 1]);
    assert!(padded.reshape(&[24]).is_none());
}

#[test]
fn a_window_cannot_reach_gaps_or_pass_the_end() {
    let dense = Slot::whole(Buffer::Input(0), packed(&[8]));
    assert_eq!(dense.window(packed(&[2, 2]), 4).unwrap().byte_offset(), 16);
    assert!(dense.window(packed(&[2, 2]), 5).is_err());
    assert!(Slot::whole(Buffer::Input(0), strided(&[4], &[2])).window(packed(&[2]), 0).is_err());
}
