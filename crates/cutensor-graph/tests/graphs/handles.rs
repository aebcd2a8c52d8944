//! Graphs built from values, weights that are bound once, and what bounds and scatters refuse.

use cutensor::{DType, Device, ErrorKind, Tensor, TensorDescriptor};
use cutensor_graph::{BlockFormat, GraphBuilder, Value, View, Weights};

use crate::floats;

/// The message for a graph over `x: f32[4, 6]`, `table: f32[4, 8]` and the parameters `m` and `n`.
fn refusal(build: impl for<'a> FnOnce(&'a GraphBuilder, [Value<'a>; 4])) -> String {
    let builder = GraphBuilder::new();
    let [m, n] = ["m", "n"].map(|name| builder.parameter(name));
    build(
        &builder,
        [builder.input("x", &floats(&[4, 6])), builder.table("table", &floats(&[4, 8])), m, n],
    );
    let error = builder.finish().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    error.to_string()
}

#[test]
fn the_first_mistake_is_kept_and_names_its_cause() {
    let other = GraphBuilder::new();
    other.input("y", &floats(&[4, 6]));
    let messages = [
        (
            refusal(|_, [x, table, ..]| _ = (x + table).reshape(&[5]).softmax()),
            "`table` has extents [4, 8], which do not broadcast with [4, 6]",
        ),
        (refusal(|_, [x, ..]| [x + 1, x + 2].into_iter().for_each(|it| it.output("y"))), "`y`"),
        (refusal(|_, [x, ..]| (x + 1).output("table")), "`table`"),
        (refusal(|_, [x, ..]| _ = (x + 1).named("y").named("z")), "cannot be named again"),
        (refusal(|builder, _| _ = builder.weight(&Weights::new(), "w")), "`w`"),
        (
            refusal(|builder, [x, ..]| _ = x.map(|x| (builder.parameter("k"), x).1)),
            "within one of its own calls",
        ),
        (
            refusal(|_, [x, _, m, n]| _ = x.bound(0, m) + x.bound(0, n)),
            "is bounded by `n`, but meets one that is bounded by `m`",
        ),
        (refusal(|_, [x, _, m, _]| _ = x.bound(1, m).view(View::Reverse(1))), "bounded by `m`"),
        (refusal(|_, [x, _, m, _]| _ = x.bound(1, m).reshape(&[24])), "bounded by `m`"),
        (refusal(|_, [x, _, m, _]| _ = x.bound(2, m)), "axis 2"),
        (refusal(|_, [x, table, ..]| table.scatter(1, x, x)), "f32"),
        (
            refusal(|builder, [x, table, ..]| table.scatter(0, builder.iota(4, DType::I32), x)),
            "[4, 6]",
        ),
        (refusal(|_, [x, ..]| _ = x.quantize(BlockFormat::Q4_0)), "32"),
        (
            refusal(|builder, [x, ..]| _ = builder.quantized(BlockFormat::Q4_0, x, x)),
            "needs u8 with extents [4, 6, 16]",
        ),
    ];
    for (message, cause) in messages {
        assert!(message.contains(cause), "{message}\nlacks {cause}");
    }
    let builder = GraphBuilder::new();
    let _ = builder.input("x", &floats(&[4, 6])) + other.input("z", &floats(&[4, 6]));
    assert!(builder.finish().unwrap_err().to_string().contains("another builder"));
}

#[test]
fn operators_and_names_mean_what_they_say() {
    let (device, builder) = (Device::cpu(), GraphBuilder::new());
    let x = Tensor::from_slice(&device, &[3], &[1, 6, -4]).unwrap();
    let weights = Weights::from_iter([("x", x.view()), ("unused", x.view())]);
    let value = builder.weight(&weights, "x");
    let sum = ((10 - value) * -builder.weight(&weights, "x")).named("product") + (value >> 1 & 3);
    // One value under two names, and an input, are copied.
    [(sum, "a"), (sum, "b"), (value, "c")].into_iter().for_each(|(it, name)| it.output(name));
    let graph = builder.finish().unwrap();
    assert_eq!(graph.descriptor("product").unwrap().dtype(), DType::I32);

    let [mut a, mut b, mut c] = [(); 3].map(|()| Tensor::zeros(&device, &[3], DType::I32).unwrap());
    let mut bound = graph.compile(&device).unwrap().bind(&weights).unwrap();
    let outputs = &mut [("a", a.view_mut()), ("b", b.view_mut()), ("c", c.view_mut())];
    let twice = bound.run(&[("x", x.view())], outputs, &[]).unwrap_err();
    assert!(twice.to_string().contains("`x`"), "{twice}");
    bound.run(&[], outputs, &[]).unwrap();
    assert_eq!(
        [a, b, c].map(|it| it.to_vec::<i32>().unwrap()),
        [[-9, -21, 58], [-9, -21, 58], [1, 6, -4]]
    );

    let short = Weights::from_iter([("x", x.view().narrow(0, 0, 2).unwrap())]);
    let error = graph.compile(&device).unwrap().bind(&short).unwrap_err();
    assert!(error.to_string().contains("`x`"), "{error}");
}

#[test]
fn codes_round_as_gguf_defines_them() {
    let quantize = |format: BlockFormat, first: &[f32]| {
        let values = [first, &[0.0; 64][first.len()..]].concat();
        let [codes, scales] =
            format.quantize(&Tensor::from_slice(&Device::cpu(), &[64], &values).unwrap()).unwrap();
        (codes, Vec::from_iter(scales.to_vec().unwrap().into_iter().map(cutensor::f16::to_f32)))
    };
    let (codes, scales) = quantize(
        BlockFormat::Q8_0,
        &[-127.0, 0.5, -0.5, 0.5f32.next_down(), 2.5, -1.5f32.next_down()],
    );
    assert_eq!(
        (codes.to_vec::<i8>().unwrap(), scales),
        ([&[-127, 1, -1, 0, 3, -1], &[0; 58][..]].concat(), vec![1.0, 0.0])
    );

    // The first of the greatest magnitudes decides the scale's sign, and its opposite saturates.
    let (codes, scales) = quantize(BlockFormat::Q4_0, &[16.0, -16.0, 3.0, -3.0]);
    assert_eq!(
        (codes.to_vec::<u8>().unwrap(), scales),
        ([&[0x80, 0x8f, 0x87, 0x8a], &[0x88; 28][..]].concat(), vec![-2.0, 0.0])
    );
}

#[test]
fn only_whole_blocks_can_be_split() {
    for (extents, dtype) in [(&[2, 33][..], DType::U8), (&[34], DType::U8), (&[2, 34], DType::F16)]
    {
        let blocks = Tensor::zeros(&Device::cpu(), extents, dtype).unwrap();
        let message = BlockFormat::Q8_0.split(blocks.view()).unwrap_err().to_string();
        let found = TensorDescriptor::contiguous(extents, dtype).unwrap();
        assert!(message.contains(&format!("is {found}, but Q8_0 needs u8")), "{message}");
    }
}

#[test]
fn values_have_the_whole_vocabulary() {
    let device = Device::cpu_serial();
    let numbers = Tensor::from_slice(&device, &[3], &[-7, 4, 12]).unwrap();
    let builder = GraphBuilder::new();
    let x = builder.input("x", numbers.descriptor());
    let [rest, complement] = [x % 5, !x].map(|value| value.cast(DType::F32));
    builder.map([rest, complement], |[x, y]| x.fmax(y).copysign(y)).output("y");

    let mut y = Tensor::zeros(&device, &[3], DType::F32).unwrap();
    let mut compiled = builder.finish().unwrap().compile(&device).unwrap();
    compiled.run(&[("x", numbers.view())], &mut [("y", y.view_mut())], &[]).unwrap();
    assert_eq!(y.to_vec::<f32>().unwrap(), [6., -4., -2.]);
}

#[test]
fn an_einsum_takes_operands_that_are_made_as_it_reads_them() {
    let (builder, device) = (GraphBuilder::new(), Device::cpu());
    let x = builder.input("x", &floats(&[2]));
    builder.einsum("i,i,i->", (0..3).map(|shift: i64| x + shift)).output("y");

    let x = Tensor::from_slice(&device, &[2], &[1f32, 2.]).unwrap();
    let mut y = Tensor::zeros(&device, &[], DType::F32).unwrap();
    let mut graph = builder.finish().unwrap().compile(&device).unwrap();
    graph.run(&[("x", x.view())], &mut [("y", y.view_mut())], &[]).unwrap();
    assert_eq!(y.to_vec::<f32>().unwrap(), [1. * 2. * 3. + 2. * 3. * 4.]);
}
