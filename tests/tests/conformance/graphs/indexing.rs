//! Scatters, and the gathers and searches that have kernels of their own.

use cutensor::DType::{self, BF16, F16, F32, F64, I8, I32, I64, U8};
use cutensor_graph::View;
use cutensor_tests::Array;
use cutensor_tests::graphs::Scenario;
use fastrand::Rng;

use crate::Target;

crate::on_every_device!(
    the_last_of_repeated_rows_is_written,
    scatters_of_any_shape,
    gathers_and_searches_of_any_shape
);

fn the_last_of_repeated_rows_is_written(target: &Target) {
    let mut scenario = Scenario::default();
    scenario.table("table", Array::filled(F32, &[4], 9.0));
    scenario.input("at", Array::new(I64, &[6], &[2., 4., 2., -1., 0., 2.]));
    scenario.input("rows", Array::iota(F32, &[6]));
    scenario.graph.scatter("table", 0, "at", "rows").unwrap();
    let (_, after) = scenario.run(&target.device, &mut target.check_graph(&scenario));
    let rows = Array::iota(F32, &[6]).reals();
    assert_eq!(after["table"].reals(), [rows[4], 9., rows[5], 9.]);

    // The rows are read before any is written.
    scenario.graph.view("reversed", "table", View::Reverse(0)).unwrap();
    scenario.input("order", Array::new(U8, &[4], &[1., 2., 3., 0.]));
    scenario.graph.scatter("table", 0, "order", "reversed").unwrap();
    target.check_graph(&scenario);
}

fn positions(rng: &mut Rng, dtype: DType, extents: &[usize], rows: usize) -> Array {
    let values = (0..extents.iter().product()).map(|_| rng.isize(-1..=rows as isize) as f64);
    Array::new(dtype, extents, &Vec::from_iter(values))
}

fn scatters_of_any_shape(target: &Target) {
    let rng = &mut Rng::with_seed(0);
    // The table, the axis, how many rows are written, and the extents of their positions.
    let cases: [(&[usize], usize, usize, &[usize]); 8] = [
        (&[3, 2, 9, 4], 2, 1, &[3, 1, 1]),
        (&[3, 2, 9, 4], 2, 5, &[3, 1, 5]),
        (&[3, 2, 9, 4], 2, 5, &[5]),
        (&[3, 9], 1, 4, &[3, 1]),
        (&[1, 6], 0, 3, &[3]),
        (&[5, 2], 0, 1, &[]),
        (&[5, 2], 0, 0, &[0]),
        (&[100, 33], 0, 700, &[700]),
    ];
    for (extents, axis, count, shape) in cases {
        let (mut scenario, mut value) = (Scenario::default(), extents.to_vec());
        value[axis] = count;
        scenario.table("table", Array::iota(F16, extents));
        scenario.seeded_input("rows", F16, &value);
        scenario.input("at", positions(rng, I32, shape, extents[axis]));
        scenario.graph.scatter("table", axis, "at", "rows").unwrap();
        target.check_graph(&scenario);
    }
}

fn gathers_and_searches_of_any_shape(target: &Target) {
    let rng = &mut Rng::with_seed(1);
    let cases: [(&[usize], usize); 7] = [
        (&[2500], 0),
        (&[70, 33], 0),
        (&[70, 33], 1),
        (&[300, 5], 1),
        (&[3, 40, 19], 1),
        (&[4, 1100], 1),
        (&[600, 3], 0),
    ];
    let dtypes: &[DType] =
        if target.device.is_cuda() { &[F32] } else { &[F32, F64, BF16, DType::F16, I8, I32, I64] };
    for (&dtype, (extents, axis)) in dtypes.iter().flat_map(|dtype| cases.map(|case| (dtype, case)))
    {
        // Few values, so that the greatest is repeated; and a NaN in some rows.
        let value = |_| {
            if dtype.is_float() && rng.u16(..700) == 0 {
                f64::NAN
            } else {
                f64::from(rng.i8(-120..100))
            }
        };
        let mut scenario = Scenario::default();
        scenario.input(
            "x",
            Array::new(dtype, extents, &Vec::from_iter((0..extents.iter().product()).map(value))),
        );
        let dtype = [I32, I64][rng.usize(..2)];
        scenario.input("at", positions(rng, dtype, &[2, 21], extents[axis]));
        scenario.graph.gather("taken", "x", axis, "at").unwrap();
        scenario.graph.argmax("best", "x", axis).unwrap();
        scenario.output("taken");
        scenario.output("best");
        assert!(
            scenario.check(&target.device, &target.compile_options()).explain().steps().len() >= 2
        );
    }
}
