//! A view reaches only its own buffer.

use std::collections::BTreeSet;

use cutensor::{DType, Device, ErrorKind, Tensor, TensorDescriptor, TensorView, TensorViewMut};
use fastrand::Rng;

use crate::{any_layout, positions};

fn contents(device: &Device, view: TensorView<'_>) -> Vec<i32> {
    let mut copy = Tensor::zeros(device, view.descriptor().extents(), DType::I32).unwrap();
    device.einsum_into("...->...", [view], copy.view_mut(), 1, 0).unwrap();
    copy.to_vec().unwrap()
}

#[test]
fn a_view_is_made_only_if_every_element_is_in_the_buffer() {
    let (rng, mut writable) = (&mut Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let extents: Vec<usize> = (0..rng.usize(..4)).map(|_| rng.usize(..4)).collect();
        let (layout, offset) = (any_layout(rng, &extents, DType::I32), rng.usize(..24));
        let mut data = vec![0i32; rng.usize(..24)];
        let reached = positions(&layout, offset);
        let is_inside = reached.iter().all(|&position| position < data.len());
        let case = format!("{layout} at {offset} of {}", data.len());
        assert_eq!(TensorView::from_slice(&data, &layout, offset).is_ok(), is_inside, "{case}");
        if TensorViewMut::from_slice(&mut data, &layout, offset).is_ok() {
            assert!(is_inside && BTreeSet::from_iter(&reached).len() == reached.len(), "{case}");
            writable += usize::from(reached.len() > 1);
        }
    }
    assert!(writable > 500, "only {writable} views of several elements were made");
}

#[test]
fn a_window_of_a_view_has_the_elements_that_counting_gives() {
    let (rng, device) = (&mut Rng::with_seed(2), Device::cpu_serial());
    let data: Vec<i32> = (0..120).collect();
    for _ in 0..300 {
        let mut extents: Vec<usize> = (0..3).map(|_| rng.usize(1..=4)).collect();
        let (layout, mut offset) = (any_layout(rng, &extents, DType::I32), 60usize);
        let sliced = TensorView::from_slice(&data, &layout, offset).unwrap();
        // SAFETY: as the view of the slice shows, every element is within `data`.
        let pointed = unsafe { TensorView::from_raw_parts(data.as_ptr().add(offset), &layout) };
        let mut views = [sliced, pointed.unwrap()];
        for _ in 0..2 {
            let axis = rng.usize(..3);
            let start = rng.usize(..=extents[axis]);
            let length = rng.usize(..=extents[axis] - start);
            let beyond = extents[axis] - start + 1;
            assert!(views[0].clone().narrow(axis, start, beyond).is_err());
            views = views.map(|view| view.narrow(axis, start, length).unwrap());
            offset = offset.wrapping_add_signed(start as isize * layout.strides()[axis]);
            extents[axis] = length;
        }
        let window = TensorDescriptor::strided(&extents, layout.strides(), DType::I32).unwrap();
        let expected: Vec<i32> = positions(&window, offset).iter().map(|&at| data[at]).collect();
        for view in views {
            assert_eq!(contents(&device, view), expected, "{window} of {layout}");
        }
    }
}

#[test]
fn huge_numbers_do_not_wrap_into_the_buffer() {
    let (device, data) = (Device::cpu_serial(), [1i32, 2, 3]);
    let view = |extents: &[usize], strides: &[isize], offset| {
        let layout = TensorDescriptor::strided(extents, strides, DType::I32)?;
        TensorView::from_slice(&data, &layout, offset)
    };
    // Times the size of an element, each of these is 0 in 64 bits.
    assert!(view(&[1], &[1], 1 << 62).is_err());
    assert!(view(&[2], &[1 << 62], 0).is_err());
    assert!(view(&[2], &[isize::MIN], 0).is_err());
    assert!(view(&[3], &[1], 0).unwrap().narrow(0, usize::MAX, 2).is_err());
    assert!(view(&[1], &[1], 0).unwrap().broadcast(&[1 << 62, 4]).is_err());

    for stride in [isize::MIN, isize::MAX] {
        let row = view(&[1, 3], &[stride, 1], 0).unwrap();
        assert!(contents(&device, row.clone().narrow(0, 1, 0).unwrap()).is_empty());
        assert_eq!(contents(&device, row.broadcast(&[2, 3]).unwrap()), [1, 2, 3, 1, 2, 3]);

        let nothing = view(&[0, 3], &[stride; 2], usize::MAX).unwrap();
        assert!(nothing.clone().broadcast(&[1, 3]).is_err());
        assert!(contents(&device, nothing.narrow(1, 2, 1).unwrap()).is_empty());
    }
}

#[test]
fn a_misaligned_pointer_is_refused() {
    let (device, words) = (Device::cpu_serial(), [0u32; 3]);
    let mut output = Tensor::from_slice(&device, &[2], &[7u32, 7]).unwrap();
    let pointer = words.as_ptr().wrapping_byte_add(1);
    // SAFETY: the eight bytes are initialised and within `words`.
    let input = unsafe { TensorView::from_raw_parts(pointer, output.descriptor()) }.unwrap();
    let error = device.einsum_into("i->i", [input], output.view_mut(), 1, 0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("not a multiple of 4"), "{error}");
    assert_eq!(output.to_vec::<u32>().unwrap(), [7, 7]);
}

#[test]
fn an_output_need_not_be_initialised() {
    let device = Device::cpu_with_threads(2).unwrap();
    // Each with the number of terms in an element of its result.
    let cases: [(&str, &[&[usize]], f32); 7] = [
        ("ij->ji", &[&[67, 131]], 1.),
        ("ij->j", &[&[700, 37]], 700.),
        ("ij->i", &[&[3, 0]], 0.),
        ("ij,jk->ik", &[&[3, 5], &[5, 7]], 5.),
        ("ij,jk->ki", &[&[67, 1100], &[1100, 35]], 1100.),
        ("ij,j->i", &[&[67, 1100], &[1100]], 1100.),
        ("ij,jk,kl->il", &[&[9, 4], &[4, 5], &[5, 11]], 20.),
    ];
    for (equation, shapes, terms) in cases {
        let operands: Vec<Tensor> =
            shapes.iter().map(|shape| crate::ones(&device, shape)).collect();
        let layout = cutensor::einsum(equation, &operands).unwrap().descriptor().clone();
        let mut result = Vec::<f32>::with_capacity(layout.element_count());
        // SAFETY: the capacity holds the packed output, which is not read.
        let output = unsafe { TensorViewMut::from_raw_parts(result.as_mut_ptr(), &layout) };
        let views = operands.iter().map(Tensor::view);
        device.einsum_into(equation, views, output.unwrap(), 1, 0).unwrap();
        // SAFETY: the execution wrote every element.
        unsafe { result.set_len(layout.element_count()) };
        assert!(result.iter().all(|&sum| sum == terms), "{equation}");
    }
}
