//! Fused graphs on the CPU, beside the unfused sequence.

use criterion::Criterion;
use cutensor::{DType, Device, Input, Plan, Result, Tensor};
use cutensor_benches::{Ratios, random_tensor};
use cutensor_fused::{Fused, FusedBuilder, FusedRef};

/// Each graph's name, number of inputs and program.
const GRAPHS: [(&str, usize, &str); 5] = [
    ("binary", 2, "y = 3 * a - sqrt(b)"),
    ("trinary", 3, "y = (a + b) * c"),
    ("four_inputs", 4, "y = (a + b) * c - d"),
    ("gelu", 1, "y = 0.5 * a * (1 + tanh(0.7978845608 * (a + 0.044715 * a * a * a)))"),
    (
        "adam",
        4,
        "m = 0.9 * b + 0.1 * d; v = 0.999 * c + 0.001 * d * d
         parameter = a - 0.001 * m / (sqrt(v) + 1e-8); mean = m; variance = v",
    ),
];

/// A graph and its operands, which are positive so that roots are real.
struct Workload {
    device: Device,
    graph: Fused,
    inputs: Vec<Tensor>,
}

impl Workload {
    fn new(device: &Device, inputs: usize, program: &str, length: usize) -> Result<Self> {
        let names = ["a", "b", "c", "d"].map(|name| (name, DType::F32));
        let graph = Fused::parse(program, &names[..inputs])?;
        let inputs = (0..inputs).map(|_| random_tensor(device, &[length], f32::abs)).collect();
        Ok(Self { device: device.clone(), graph, inputs })
    }

    fn plan(&self, graph: &Fused) -> Result<Plan> {
        let layouts = vec![self.inputs[0].descriptor().clone(); graph.inputs().len()];
        self.device.plan(&graph.bind(&layouts)?)
    }

    fn blanks(&self, count: usize) -> Result<Vec<Tensor>> {
        (0..count)
            .map(|_| Tensor::zeros(&self.device, self.inputs[0].extents(), DType::F32))
            .collect()
    }

    fn time(&self, ratios: &mut Ratios<'_>, contender: &str, plan: &Plan) -> Result<()> {
        let mut results = self.blanks(plan.outputs().len())?;
        let inputs: Vec<_> = self.inputs.iter().map(Input::from).collect();
        let mut outputs: Vec<_> = results.iter_mut().map(Tensor::view_mut).collect();
        ratios.time(contender, || plan.execute(&inputs, &mut outputs, &[]).unwrap());
        Ok(())
    }

    /// One plan for each step, with its result in a tensor that was allocated beforehand.
    fn time_unfused(&self, ratios: &mut Ratios<'_>) -> Result<()> {
        let mut plans = Vec::new();
        for (primitive, operands) in self.graph.steps() {
            let builder = FusedBuilder::new();
            let operand = |operand: &FusedRef| match *operand {
                FusedRef::Constant(constant) => {
                    let bits = self.graph.constants()[constant].1;
                    builder.constant(f32::from_bits(bits as u32), DType::F32)
                }
                _ => builder.input(DType::F32),
            };
            let result =
                builder.apply(*primitive, &operands.iter().map(operand).collect::<Vec<_>>());
            plans.push(self.plan(&builder.finish([result])?)?);
        }
        let mut results = self.blanks(plans.len())?;
        ratios.time("unfused", || {
            for (step, (plan, (_, operands))) in plans.iter().zip(self.graph.steps()).enumerate() {
                let (earlier, later) = results.split_at_mut(step);
                let input = |operand: &FusedRef| match *operand {
                    FusedRef::Input(input) => Some(Input::from(&self.inputs[input])),
                    FusedRef::Step(step) => Some(Input::from(&earlier[step])),
                    FusedRef::Constant(_) => None,
                };
                let inputs: Vec<_> = operands.iter().filter_map(input).collect();
                plan.execute(&inputs, &mut [later[0].view_mut()], &[]).unwrap();
            }
        });
        Ok(())
    }
}

pub fn on_cpu(criterion: &mut Criterion) -> Result<()> {
    for (name, inputs, program) in GRAPHS {
        for (size, length) in [("4K", 1 << 12), ("16M", 1 << 24)] {
            let workload = Workload::new(&Device::cpu(), inputs, program, length)?;
            let mut ratios = Ratios::new(criterion, format!("fused/cpu/{name}/{size}"));
            let plan = workload.plan(&workload.graph)?;
            workload.time(&mut ratios, "fused", &plan)?;
            workload.time_unfused(&mut ratios)?;
            ratios.finish();
        }
    }
    Ok(())
}
