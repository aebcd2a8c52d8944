//! Views from pointers may interleave, but an execution never writes what another argument holds.

use std::collections::BTreeSet;

use cutensor::{DType, Device, Input, TensorView, TensorViewMut};
use cutensor_fused::FusedBuilder;
use fastrand::Rng;

use crate::{any_layout, positions};

/// One output is compared with each argument; with more than two, spans are sorted first.
#[test]
fn an_execution_is_refused_exactly_if_a_written_element_is_shared() {
    let (rng, device) = (&mut Rng::with_seed(3), Device::cpu_serial());
    for output_count in [1, 4] {
        let builder = FusedBuilder::new();
        let [x] = builder.inputs([DType::I32]);
        let graph = builder.finish((1..=output_count).map(|addend| x + addend)).unwrap();
        let (mut refused, mut accepted) = (0, 0);
        while refused < 100 || accepted < 100 {
            let extents = [rng.usize(1..=2), rng.usize(1..=3)];
            let room = 18 * output_count as usize;
            let places: Vec<_> = (0..=output_count)
                .map(|_| (any_layout(rng, &extents, DType::I32), 18 + rng.usize(..room)))
                .collect();
            let layouts: Vec<_> = places.iter().map(|(layout, _)| layout.clone()).collect();
            // An output that overlaps itself is refused here already.
            let Ok(operation) = graph.bind_into(&layouts[..1], &layouts[1..]) else { continue };

            let original: Vec<i32> = (0..room as i32 + 36).map(|position| 10 * position).collect();
            let mut memory = original.clone();
            let base = memory.as_mut_ptr();
            // SAFETY: every element is within `memory`. Views that share one break the terms, which
            // is what the execution is to notice before it touches anything.
            let (input, mut outputs) = unsafe {
                let output = |(layout, offset): &(_, usize)| {
                    TensorViewMut::from_raw_parts(base.add(*offset), layout).unwrap()
                };
                let input = TensorView::from_raw_parts(base.add(places[0].1), &layouts[0]);
                (input.unwrap(), places[1..].iter().map(output).collect::<Vec<_>>())
            };
            let plan = device.plan(&operation).unwrap();
            let outcome = plan.execute(&[Input::View(input)], &mut outputs, &[]);

            let reached: Vec<_> =
                places.iter().map(|(layout, at)| positions(layout, *at)).collect();
            let mut taken: BTreeSet<usize> = reached[0].iter().copied().collect();
            let are_apart = reached[1..].iter().flatten().all(|&position| taken.insert(position));
            let mut expected = original.clone();
            if are_apart {
                for (addend, written) in (1..).zip(&reached[1..]) {
                    for (&to, &from) in written.iter().zip(&reached[0]) {
                        expected[to] = original[from] + addend;
                    }
                }
                outcome.unwrap();
                accepted += 1;
            } else {
                assert!(outcome.unwrap_err().to_string().contains("overlaps"), "{places:?}");
                refused += 1;
            }
            assert_eq!(memory, expected, "{places:?}");
        }
    }
}

/// Every input is read before any output is written, whichever output it stands for.
#[test]
fn outputs_in_place_may_be_swapped_or_named_twice() {
    let device = Device::cpu_with_threads(2).unwrap();
    let builder = FusedBuilder::new();
    let [x, y] = builder.inputs([DType::I32; 2]);
    let graph = builder.finish([x + 1, y * 2]).unwrap();
    for length in [3, 1000, 400_000] {
        let layout = cutensor::TensorDescriptor::contiguous(&[length], DType::I32).unwrap();
        let plan = device.plan(&graph.bind(&[layout.clone(), layout.clone()]).unwrap()).unwrap();
        for (sources, expected) in [([1, 0], [21, 20]), ([0, 0], [11, 20]), ([1, 1], [21, 40])] {
            let mut buffers = [vec![10; length], vec![20; length]];
            let mut outputs = (buffers.each_mut())
                .map(|buffer| TensorViewMut::from_slice(buffer, &layout, 0).unwrap());
            plan.execute(&sources.map(Input::Output), &mut outputs, &[]).unwrap();
            assert!(
                buffers == expected.map(|value| vec![value; length]),
                "{sources:?} of {length}"
            );
        }
    }
}
