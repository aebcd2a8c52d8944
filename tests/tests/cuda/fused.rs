//! Which fused graphs take which route, and with how many launches.

use cutensor::DType::{self, BF16, ComplexF32, F16, F32, F64, I32};
use cutensor::{Device, Engine, ErrorKind, Input, PlanOptions, Tensor, TensorDescriptor};
use cutensor_fused::{
    Fused, FusedInst, FusedOp, FusedPlan, explain_for_cuda, fused_elementwise_into,
};
use cutensor_simulator::{Options, Simulator, run};
use cutensor_tests::Array;
use cutensor_tests::fused::{self, Case, LIBRARY_CHAINS, Recipe};
use cutensor_tests::generate::{Data, fill};

const BINARY: &str = "cutensorElementwiseBinaryExecute";
const TRINARY: &str = "cutensorElementwiseTrinaryExecute";
const EXTENTS: [usize; 2] = [9, 14];

/// `program` on `a`, `b`, `c` and `d`, and on `f`, which is one row.
fn case(program: &str, dtype: DType) -> Case {
    let rng = &mut fastrand::Rng::with_seed(5);
    let inputs = [0, 0, 0, 0, 1].map(|first_axis| {
        let mut array = Array::iota(dtype, &EXTENTS[first_axis..]);
        fill(rng, &mut array, Data::Sprinkled);
        array
    });
    Case::parse(program, &inputs, &EXTENTS)
}

fn forced() -> PlanOptions {
    PlanOptions::new().with_engine(Engine::Cutensor)
}

/// The cuTENSOR plans and the kernels that a correct run of `case` launches.
fn launches(sim: &Simulator, case: &Case, options: &PlanOptions) -> (u64, u64) {
    let before = sim.counters();
    case.check(&Device::cuda(0).unwrap(), options);
    let after = sim.counters();
    (
        after.cutensor_executions - before.cutensor_executions,
        after.kernel_launches - before.kernel_launches,
    )
}

#[test]
fn a_graph_that_is_one_operation_is_one_plan() {
    Options::new().without_nvrtc().run(|sim| {
        let check = |program, dtype, options: &PlanOptions, entry_point| {
            let before = sim.calls(entry_point);
            assert_eq!(launches(sim, &case(program, dtype), options), (1, 0), "{program}");
            assert_eq!(sim.calls(entry_point), before + 1, "{program}");
        };
        for (program, entry_point) in [
            ("y = (a + b) * c", TRINARY),
            ("y = c - 2 * (a * b)", TRINARY),
            ("y = 0.5 * tanh(a) + exp(b) - c", TRINARY),
            ("y = c * (f + sigmoid(a))", TRINARY),
            ("y = -(3 * (a - b)) * c", TRINARY),
            ("t = tanh(a); unused = erf(t); unused = t * tanh(a) + c; y = unused", TRINARY),
            ("y = a ** 2 + b / 4", TRINARY),
            ("y = 3 * a - sqrt(b)", BINARY),
            ("y = a - f", BINARY),
            ("y = 0.5 * (f + a)", BINARY),
            ("y = sqrt(4) * (1 / a) * -b", BINARY),
        ] {
            for dtype in [F32, F64, F16, BF16] {
                check(program, dtype, &PlanOptions::new(), entry_point);
            }
        }
        check("y = f16(f32(a) * f32(b) + f32(c))", F16, &PlanOptions::new(), TRINARY);

        let inputs =
            [Array::iota(F32, &[7]), Array::filled(F32, &[7], -3.), Array::iota(F32, &[7])];
        let waived = PlanOptions::new().with_nan_propagation(false);
        for program in ["y = c - 2 * minimum(a, b)", "y = maximum(maximum(b, 0) + a, c)"] {
            assert_eq!(launches(sim, &Case::parse(program, &inputs, &[7]), &waived), (1, 0));
        }
    });
}

/// Programs that are not one plan, each with part of the reason.
const KERNELS: [(&str, DType, &str); 14] = [
    ("y = where(a > b, a, c)", F32, "step 0 (greater) is not one of cuTENSOR's operators"),
    ("y = tanh(a * b + c) * erf(a)", F64, "step 2 (tanh) is applied to a computed value"),
    ("y = a + b; z = a * b", F32, "the graph has 2 outputs"),
    ("y = a + b + c + d", F32, "step 2 (add) brings the operands to more than three"),
    ("y = 2 * exp(a)", F32, "does not combine two tensors"),
    ("y = a * b + 1", F32, "step 1 (add) has a constant operand"),
    ("y = 0 * a + b", F32, "step 0 (multiply) has a factor that is zero"),
    ("y = 1e30 * (1e30 * a) + b", F32, "step 1 (multiply) has a factor that cannot join"),
    ("y = 3 * (a + b)", F32, "step 1 (multiply) scales a result"),
    ("y = c - (a + b)", F32, "step 1 (subtract) scales a result"),
    ("y = maximum(a, b)", F32, "may drop NaN"),
    ("y = a * b + f", F32, "the third input lacks the output's type and strides"),
    ("y = a + b", ComplexF32, "step 0 (add) is complex"),
    ("y = a + b", I32, "step 0 (add) takes i32"),
];

#[test]
#[ignore = "needs NVRTC"]
fn any_other_graph_is_one_nvrtc_kernel() {
    run(|sim| {
        for (program, dtype, _) in KERNELS {
            assert_eq!(
                launches(sim, &case(program, dtype), &PlanOptions::new()),
                (0, 1),
                "{program}"
            );
        }
        let trinary = case("y = (a + b) * c", F32);
        assert_eq!(launches(sim, &trinary, &PlanOptions::new().with_engine(Engine::Nvrtc)), (0, 1));
        sim.refuse_plans(true);
        assert_eq!(launches(sim, &case("y = a * b - c", F32), &PlanOptions::new()), (0, 1));
    });
}

fn explain(case: &Case, options: &PlanOptions) -> cutensor::Result<cutensor::Explanation> {
    let inputs: Vec<_> = case.inputs.iter().map(|(array, _)| array.descriptor().unwrap()).collect();
    explain_for_cuda(&case.graph.bind(&inputs)?, options)
}

#[test]
fn a_kernel_says_why_it_is_not_a_plan() {
    for (program, dtype, reason) in KERNELS {
        let explanation = explain(&case(program, dtype), &PlanOptions::new()).unwrap();
        let [step] = explanation.steps() else { panic!("{explanation}") };
        assert!(
            step.engine() == Engine::Nvrtc && step.refusals()[0].contains(reason),
            "{explanation}"
        );
    }
}

#[test]
fn a_graph_has_the_same_flops_on_every_engine() {
    for (program, operations) in [
        ("y = (a + b) * c", 2),
        ("y = 3 * a - sqrt(f)", 3),
        ("t = tanh(a); y = t * t + c", 3),
        ("y = f16(c - 2 * (a * b))", 3),
        ("y = tanh(a * b + c) * exp(a)", 5),
        ("t = a + b + c + d; y = 3 * t; z = t * f; w = t", 5),
    ] {
        for options in [PlanOptions::new(), PlanOptions::new().with_engine(Engine::Nvrtc), forced()]
        {
            let explanation = explain(&case(program, F32), &options).unwrap();
            assert_eq!(explanation.flops(), operations * 9 * 14, "{program}\n{explanation}");
        }
    }
}

#[test]
fn a_programs_names_stay_out_of_its_kernel() {
    let source = |names: [&str; 3]| {
        let [x, y, result] = names;
        let graph =
            Fused::parse(&format!("{result} = erf({x}) * {y}"), &[(x, F32), (y, F32)]).unwrap();
        let tensor = TensorDescriptor::contiguous(&[64], F32).unwrap();
        let operation = graph.bind(&[tensor.clone(), tensor]).unwrap();
        explain_for_cuda(&operation, &PlanOptions::new()).unwrap().steps()[0]
            .source()
            .unwrap()
            .to_owned()
    };
    assert_eq!(source(["__global__", "threadIdx", "größe"]), source(["a", "b", "y"]));
}

#[test]
fn forcing_cutensor_gives_a_chain() {
    Options::new().without_nvrtc().run(|sim| {
        for (program, dtype, plans) in [
            ("y = (a + b) * c", F32, 1),
            ("y = 2 * exp(a)", F32, 1),
            ("y = a / 3 - 5 / b", F64, 1),
            ("y = conj(a) - 2j * b", ComplexF32, 1),
            ("y = a + b + c + d", F32, 2),
            ("y = tanh(a * b + c) * exp(a)", F32, 2),
            ("y = c - (a + b)", F64, 2),
            ("y = 3 * (a + b)", F32, 2),
            ("y = a * b + f", F32, 2),
        ] {
            assert_eq!(launches(sim, &case(program, dtype), &forced()), (plans, 0), "{program}");
        }
        assert!(fused::random(&LIBRARY_CHAINS, 1500, &Device::cuda(0).unwrap(), &forced()) > 1300);
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_chain_may_be_in_place_with_nvrtc_at_hand() {
    run(|_| {
        let recipe = Recipe { in_place: true, ..LIBRARY_CHAINS };
        assert!(fused::random(&recipe, 150, &Device::cuda(0).unwrap(), &forced()) > 130);
    });
}

#[test]
fn a_chain_names_the_step_that_cutensor_lacks() {
    for (program, dtype, reason) in [
        ("t = a * 1; t = a * 1 + b; y = erf(t)", F32, "step 3 (erf) is not one of cuTENSOR's"),
        ("y = exp(a) / b", F32, "step 1 (divide) is not one of cuTENSOR's"),
        ("y = a * b + 1", F64, "step 1 (add) has a constant operand"),
        (
            "y = exp(a + b)",
            ComplexF32,
            "step 1 (exp) is not one of cuTENSOR's operators for complex",
        ),
        ("y = i32(a + b)", F32, "step 1 (i32) converts f32 to i32"),
        ("y = bf16(a + b)", F32, "step 1 (bf16) needs a conversion from f32 to bf16"),
    ] {
        let error = explain(&case(program, dtype), &forced()).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains(reason),
            "{error}"
        );
    }
}

#[test]
fn a_repeated_call_plans_nothing() {
    Options::new().without_nvrtc().run(|sim| {
        let device = Device::cuda(0).unwrap();
        let input = Tensor::from_slice(&device, &[3], &[1f32, 2., 3.]).unwrap();
        let mut output = Tensor::zeros(&device, &[3], F32).unwrap();
        let mut plan = FusedPlan::new(2, [2], [FusedInst::new(FusedOp::Add, [0, 1])]);
        let mut call = |plan: &FusedPlan| {
            let inputs = [input.view(), input.view()];
            fused_elementwise_into(&device, &mut [output.view_mut()], &inputs, plan).unwrap();
            (output.to_vec::<f32>().unwrap(), sim.counters().plans_built)
        };
        let (sum, built) = call(&plan);
        assert_eq!((sum, built), (vec![2., 4., 6.], call(&plan).1));
        plan.ops[0].op = FusedOp::Multiply;
        assert_eq!(call(&plan), (vec![1., 4., 9.], built + 1));
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn adam_is_one_nvrtc_kernel_whatever_the_rate() {
    const ADAM: &str = "m = 0.9 * m + 0.1 * g
        v = 0.99 * v + 0.01 * g * g
        p -= rate * m / (sqrt(v) + 1e-8)";
    run(|sim| {
        let device = Device::cuda(0).unwrap();
        let names = ["p", "m", "v", "g", "rate"].map(|name| (name, F64));
        let program = cutensor_fused::ParsedProgram::new(ADAM, &names, &["p", "m", "v"]).unwrap();
        let gradients = [0.5, -2., 0.];
        let gradient = Tensor::from_slice(&device, &[3], &gradients).unwrap();
        let mut layouts = vec![gradient.descriptor().clone(); 4];
        layouts.push(TensorDescriptor::contiguous(&[], F64).unwrap());
        let plan = device.plan(&program.bind(&layouts).unwrap()).unwrap();

        let mut state = [(); 3].map(|()| Tensor::zeros(&device, &[3], F64).unwrap());
        let (mut p, mut m, mut v) = ([0f64; 3], [0f64; 3], [0f64; 3]);
        let before = sim.counters();
        for rate in [0.1, 0.05, 0.025] {
            let [old_p, old_m, old_v] = [0, 1, 2].map(Input::Output);
            let inputs = [old_p, old_m, old_v, (&gradient).into(), Input::Scalar(rate.into())];
            plan.execute(&inputs, &mut state.each_mut().map(Tensor::view_mut), &[]).unwrap();
            for (index, g) in gradients.into_iter().enumerate() {
                m[index] = 0.9 * m[index] + 0.1 * g;
                v[index] = 0.99 * v[index] + 0.01 * g * g;
                p[index] -= rate * m[index] / (v[index].sqrt() + 1e-8);
            }
        }
        let after = sim.counters();
        assert_eq!(after.kernel_launches, before.kernel_launches + 3);
        assert_eq!(
            (after.compilations, after.allocations),
            (before.compilations, before.allocations)
        );
        assert_eq!(state.map(|tensor| tensor.to_vec::<f64>().unwrap()), [p, m, v]);
    });
}
