//! Products whose factors are programs, and whose results have epilogues.

use cutensor::DType::{self, BF16, F16, F32, F64, I8, I32, U8};
use cutensor::{
    ComputeType, Device, Engine, OperationDescriptor, PlanOptions, Tensor, TensorDescriptor,
};
use cutensor_graph::{BlockFormat, CompileOptions, GraphBuilder, Sym, View, Weights, fuse};
use cutensor_tests::Array;
use cutensor_tests::graphs::Scenario;
use fastrand::Rng;

use crate::Target;

crate::on_every_device!(
    codes_are_never_stored_dequantised,
    gathered_factors_are_never_stored,
    an_einsum_can_choose_its_type,
    any_product_can_be_fused_by_hand,
    scales_of_floats_stay_within_the_sum,
    gguf_blocks_are_read_where_they_lie,
);

const ROWS: usize = 37;
const GROUPS: usize = 3;

fn bytes(rng: &mut Rng, dtype: DType, extents: &[usize]) -> Array {
    let code = |_| if dtype == I8 { f64::from(rng.i8(..)) } else { f64::from(rng.u8(..)) };
    Array::new(dtype, extents, &Vec::from_iter((0..extents.iter().product()).map(code)))
}

/// Defines `w`, with extents `[ROWS, GROUPS * 32]`, in one of the ways that people write it.
fn weights(rng: &mut Rng, scenario: &mut Scenario, way: usize) {
    scenario.seeded_input("scales", [F16, F32, BF16][way % 3], &[ROWS, GROUPS, 1]);
    let nibbles = way >= 2;
    scenario.input(
        "codes",
        if nibbles {
            bytes(rng, U8, &[ROWS, GROUPS, 1, 16])
        } else {
            bytes(rng, I8, &[ROWS, GROUPS, 32])
        },
    );
    let graph = &mut scenario.graph;
    let mut codes = "codes".to_owned();
    if nibbles {
        graph.iota("half", 2, U8).unwrap();
        graph.view("halves", "half", View::Reshape(vec![2, 1])).unwrap();
        graph
            .map("unpacked", ["codes", "halves"], |[byte, half]| match way {
                2 => ((byte >> (half * 4)) & 15).cast(I8) - 8,
                3 => half.equal(0).select(byte & 15, byte >> 4).cast(I8),
                // Two's complement is not what the kernels decode.
                _ => (byte << (4 - half * 4)).cast(I8) >> 4,
            })
            .unwrap();
        codes = graph.view("flat", "unpacked", View::Reshape(vec![ROWS, GROUPS, 32])).unwrap();
    }
    graph
        .map("grouped", [&codes, "scales"], |[code, scale]| scale.cast(F32) * code.cast(F32))
        .unwrap();
    graph.view("w", "grouped", View::Reshape(vec![ROWS, GROUPS * 32])).unwrap();
}

fn codes_are_never_stored_dequantised(target: &Target) {
    let rng = &mut Rng::with_seed(0);
    let (ways, counts): (&[_], &[_]) =
        if target.device.is_cuda() { (&[0, 2], &[1, 14]) } else { (&[0, 1, 2, 3, 4], &[1, 3, 14]) };
    for (&way, &count) in ways.iter().flat_map(|way| counts.iter().map(move |count| (way, count))) {
        for rounds in [false, true] {
            let mut scenario = Scenario::default();
            weights(rng, &mut scenario, way);
            let mut x = scenario.seeded_input("x", F32, &[count, GROUPS * 32]);
            scenario.seeded_input("bias", F32, &[ROWS]);
            let graph = &mut scenario.graph;
            if rounds {
                graph.quantize("x codes", "x scales", "x").unwrap();
                graph.view("x column", "x scales", View::Reshape(vec![count, GROUPS, 1])).unwrap();
                graph
                    .map("x grouped", ["x codes", "x column"], |[code, scale]| {
                        code.cast(F32) * scale.cast(F32)
                    })
                    .unwrap();
                x = graph
                    .view("rounded", "x grouped", View::Reshape(vec![count, GROUPS * 32]))
                    .unwrap();
            }
            graph.einsum("product", "tk,ok->to", &[&x, "w"]).unwrap();
            graph
                .map("y", ["product", "bias"], |[product, bias]| (product + bias).relu().cast(F16))
                .unwrap();
            scenario.output("y");
            let compiled = target.check_graph(&scenario);
            assert_eq!(
                compiled.graph().ops().len(),
                1 + usize::from(rounds),
                "{}",
                compiled.graph()
            );
            let why = compiled.explain().to_string();
            assert!(
                target.device.is_cuda()
                    || way == 4
                    || why.contains(["8-bit codes", "4-bit codes"][way / 2]),
                "{why}"
            );
        }
    }
}

fn gathered_factors_are_never_stored(target: &Target) {
    // Long rows are read in place, unless one is missing; short ones are copied.
    let cases: [(&str, &[usize], &[usize]); 4] = [
        ("eok,k->eo", &[4, 70, 64], &[64]),
        ("eok,ek->o", &[4, 70, 64], &[3, 64]),
        ("psd,gd->gps", &[4, 30, 16], &[13, 16]),
        ("psd,gps->gd", &[4, 30, 16], &[13, 3, 30]),
    ];
    for ((equation, table, x), last) in
        cases.into_iter().flat_map(|case| [(case, 3.0), (case, 4.0)])
    {
        let mut scenario = Scenario::default();
        scenario.seeded_input("table", F32, table);
        scenario.seeded_input("x", F32, x);
        scenario.input("at", Array::new(I32, &[3], &[2., 0., last]));
        scenario.graph.gather("chosen", "table", 0, "at").unwrap();
        scenario.graph.einsum("y", equation, &["chosen", "x"]).unwrap();
        scenario.output("y");
        assert_eq!(target.check_graph(&scenario).arena().bytes, 0, "{equation}");
    }
}

fn an_einsum_can_choose_its_type(target: &Target) {
    for (from, to, value, sum) in [
        (I8, I32, 100.0, 640_000.0),
        (F16, F32, 256.0, 4_194_304.0),
        (F32, F64, 4097.0, 1_074_266_176.0),
        (F32, F16, 2.0, 256.0),
    ] {
        let mut scenario = Scenario::default();
        scenario.input("x", Array::filled(from, &[20, 64], value));
        scenario.graph.einsum_as("y", "ik,jk->ij", &["x", "x"], to).unwrap();
        scenario.output("y");
        let (_, after) = scenario.run(&target.device, &mut target.check_graph(&scenario));
        assert_eq!((after["y"].dtype, after["y"].reals()), (to, vec![sum; 400]));
    }
}

fn any_product_can_be_fused_by_hand(target: &Target) {
    for dtype in [F32, DType::ComplexF64, I32] {
        let mut scenario = Scenario::default();
        for (name, extents) in [("a", &[2, 33, 20][..]), ("b", &[2, 20, 17]), ("c", &[17])] {
            scenario.seeded_input(name, dtype, extents);
        }
        let map = |text: &str, count: usize| {
            Sym::map(
                cutensor_graph::Fused::parse(text, &[("x", dtype), ("z", dtype)][..count]).unwrap(),
            )
        };
        let parts = vec![
            map("y = x * x + 1", 1).op("left", &["a"]),
            map("y = x - z", 2).op("right", &["b", "c"]),
            Sym::einsum("bik,bkj->bij").op("product", &["left", "right"]),
            map("y = x * z", 2).op("y", &["product", "c"]),
        ];
        scenario.graph.push(fuse(parts, vec!["product".into()])).unwrap();
        scenario.output("y");
        scenario.output("product");
        let why = target.check_graph(&scenario).explain().to_string();
        assert!(target.device.is_cuda() || why.contains("GEMM with one factor computed"), "{why}");
    }
}

fn scales_of_floats_stay_within_the_sum(target: &Target) {
    let first_result = |mut scenario: Scenario| {
        scenario.output("y");
        let mut compiled =
            scenario.graph.compile_with(&target.device, &target.compile_options()).unwrap();
        scenario.run(&target.device, &mut compiled).1["y"].reals()[0]
    };
    // The mean of no terms, whose scale is infinite.
    let mut masked = Scenario::default();
    masked.input("a", Array::filled(F32, &[2, 32, 1, 32], 1.0));
    masked.input("b", Array::filled(F32, &[2, 1, 32, 32], 1.0));
    masked.input("count", Array::new(F32, &[2, 1, 1, 1], &[0., 2.]));
    masked.input("at", Array::iota(F32, &[32]));
    masked
        .graph
        .map("terms", ["a", "b", "count", "at"], |[a, b, count, at]| {
            at.less(count).select(a * b * count.recip(), 0)
        })
        .unwrap();
    masked.graph.reduce("y", cutensor::ReductionOp::Sum, "terms", &[3]).unwrap();
    assert_eq!(first_result(masked), 0.0);

    let (mut huge, large) = (Scenario::default(), 2f64.powi(80));
    huge.input("table", Array::filled(F32, &[64, 64], large));
    huge.input("x", Array::filled(F32, &[12, 64], large));
    huge.input("scales", Array::filled(F32, &[64, 1], large.recip()));
    huge.input("at", Array::iota(I32, &[64]));
    huge.graph.gather("rows", "table", 0, "at").unwrap();
    huge.graph.map("w", ["rows", "scales"], |[row, scale]| row * scale).unwrap();
    huge.graph.einsum("y", "ok,tk->to", &["w", "x"]).unwrap();
    assert_eq!(first_result(huge), 64.0 * large);
}

/// The bytes of the blocks and the numbers that they stand for are both written out here, from GGUF's definition.
fn gguf_blocks_are_read_where_they_lie(target: &Target) {
    let (rng, device) = (&mut Rng::with_seed(2), &target.device);
    for (format, length) in [(BlockFormat::Q8_0, 34), (BlockFormat::Q4_0, 18)] {
        let (mut file, mut numbers) = (Vec::new(), Vec::new());
        for _ in 0..ROWS * GROUPS {
            let (scale, codes) =
                (f32::from(rng.i8(1..9)) / 8.0, Vec::from_iter((2..length).map(|_| rng.u8(..))));
            file.extend(
                cutensor::f16::from_f32(scale).to_le_bytes().into_iter().chain(codes.clone()),
            );
            numbers.extend((0..32).map(|at| match format {
                BlockFormat::Q8_0 => f32::from(codes[at] as i8) * scale,
                _ => (f32::from(codes[at % 16] >> (at / 16 * 4) & 15) - 8.0) * scale,
            }));
        }
        let file = Tensor::from_slice(device, &[ROWS, GROUPS, length], &file).unwrap();
        let x = Vec::from_iter((0..GROUPS * 32).map(|_| f32::from(rng.i8(-4..5))));
        let input = Tensor::from_slice(device, &[GROUPS * 32], &x).unwrap();
        let [codes, scales] = format.split(file.view()).unwrap();
        let weights =
            Weights::from_iter([("codes", codes), ("scales", scales), ("x", input.view())]);

        let builder = GraphBuilder::new();
        let [codes, scales, input] =
            ["codes", "scales", "x"].map(|name| builder.weight(&weights, name));
        builder
            .einsum("ok,k->o", [builder.quantized(format, codes, scales).value(), input])
            .output("y");
        let mut product = builder
            .finish()
            .unwrap()
            .compile_with(device, &target.compile_options())
            .unwrap()
            .bind(&weights)
            .unwrap();
        assert_eq!(product.compiled().arena().bytes, 0, "{}", product.compiled().graph());
        let mut y = Tensor::zeros(device, &[ROWS], F32).unwrap();
        let profile = product.profile(&[], &mut [("y", y.view_mut())], &[]).unwrap();
        assert!(
            profile.steps()[0].seconds().is_some()
                && profile.steps()[0].label().starts_with("y from "),
            "{profile}"
        );
        // Eighths of small integers add up exactly.
        let expected =
            numbers.chunks(x.len()).map(|row| row.iter().zip(&x).map(|(w, x)| w * x).sum::<f32>());
        assert_eq!(y.to_vec::<f32>().unwrap(), Vec::from_iter(expected));
    }
}

fn quantised_operands(tokens: usize) -> [TensorDescriptor; 3] {
    let tensors: [(&[usize], _); 3] =
        [(&[1536, 18, 32], I8), (&[1536, 18], F16), (&[tokens, 18, 32], F32)];
    tensors.map(|(extents, dtype)| TensorDescriptor::contiguous(extents, dtype).unwrap())
}

#[test]
fn descriptors_and_networks_keep_codes_with_their_scales() {
    let operands = quantised_operands(96);
    let plan = |equation, operands: &[_]| {
        Device::cpu_serial()
            .plan(&OperationDescriptor::einsum(equation, operands).unwrap())
            .unwrap()
            .explain()
    };
    let alone = plan("ogk,og,tgk->to", &operands);
    assert!(
        matches!(alone.steps(), [only] if only.why().contains("decoded from 8-bit codes")),
        "{alone}"
    );

    let next = TensorDescriptor::contiguous(&[4000, 1536], F32).unwrap();
    let network = plan("ogk,og,tgk,po->tp", &[&operands[..], &[next]].concat());
    assert!(
        matches!(network.steps(), [first, _] if first.why().contains("8-bit codes")),
        "{network}"
    );
}

#[test]
fn a_gpu_has_a_kernel_for_few_rows_and_a_library_for_many() {
    let route = |weights: &[TensorDescriptor], equation, tokens, compute| {
        let mut graph = cutensor_graph::Graph::new();
        let tensors = weights.iter().cloned().chain([quantised_operands(tokens)[2].clone()]);
        let names = Vec::from_iter(
            tensors
                .enumerate()
                .map(|(at, tensor)| graph.input(&format!("x{at}"), &tensor).unwrap()),
        );
        graph.einsum("y", equation, &Vec::from_iter(names.iter().map(String::as_str))).unwrap();
        graph.output("y").unwrap();
        let options =
            CompileOptions::new().with_plan_options(PlanOptions::new().with_compute_type(compute));
        let explanation = graph.explain_for_cuda(&options).unwrap();
        (
            Vec::from_iter(explanation.steps().iter().map(|step| step.engine())),
            explanation.workspace_bytes(),
        )
    };
    let (codes, halves) = (
        &quantised_operands(1)[..2],
        &[TensorDescriptor::contiguous(&[1536, 18, 32], BF16).unwrap()],
    );
    let (weights, activations) = (1536 * 576, 512 * 576);
    use Engine::{Cublaslt, Cutensor, Nvrtc};
    assert_eq!(route(codes, "ogk,og,tgk->to", 4, ComputeType::F32), (vec![Nvrtc], 0));
    assert_eq!(
        route(codes, "ogk,og,tgk->to", 512, ComputeType::F32),
        (vec![Nvrtc, Cutensor], 4 * weights)
    );
    assert_eq!(
        route(codes, "ogk,og,tgk->to", 512, ComputeType::BF16),
        (vec![Nvrtc, Nvrtc, Cublaslt], 2 * (weights + activations))
    );
    assert_eq!(route(halves, "ogk,tgk->to", 1, ComputeType::BF16), (vec![Nvrtc], 0));
    let (engines, bytes) = route(halves, "ogk,tgk->to", 512, ComputeType::BF16);
    assert_eq!((engines.len(), engines[1], bytes), (2, Cublaslt, 2 * activations));
}
