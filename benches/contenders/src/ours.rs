//! This library, through its public interface on borrowed memory.

use std::time::Duration;

use anyhow::Result;
use cutensor::{
    DType, Device, Input, OperationDescriptor, Plan, PlanOptions, Scalar, TensorDescriptor,
    TensorView, TensorViewMut,
};
use cutensor_fused::ParsedProgram;
use serde_json::{Value, json};

use crate::{Contender, Request, timed};

pub struct Ours {
    plan: Plan,
    scalars: Vec<Scalar>,
    addresses: Vec<usize>,
}

impl Ours {
    pub fn new(request: &Request) -> Result<Self> {
        let device = Device::cpu_with_threads(request.threads)?;
        let layouts = request.arrays.iter().map(|(_, dtype, extents, strides)| {
            Ok(TensorDescriptor::strided(extents, strides, dtype.parse()?)?)
        });
        let layouts = layouts.collect::<Result<Vec<_>>>()?;
        let (inputs, outputs) = layouts.split_at(request.shapes.len());
        let addresses = request.arrays.iter().map(|array| array.0).collect();
        let options =
            PlanOptions::new().with_tuning(Duration::try_from_secs_f64(request.tuning_seconds)?);
        if request.input_names.is_empty() {
            let operation = OperationDescriptor::einsum(&request.source, inputs)?
                .with_output(outputs[0].clone())?;
            let plan = device.plan_with(&operation, &options)?;
            return Ok(Self { plan, scalars: vec![Scalar::ONE], addresses });
        }
        let named: Vec<_> =
            request.input_names.iter().map(|name| (&**name, inputs[0].dtype())).collect();
        let results: Vec<_> = request.output_names.iter().map(String::as_str).collect();
        let program = ParsedProgram::new(&request.source, &named, &results)?;
        let plan = device.plan_with(&program.graph().bind_into(inputs, outputs)?, &options)?;
        Ok(Self { plan, scalars: vec![], addresses })
    }
}

macro_rules! view {
    ($view:ident, $address:expr, $layout:expr) => {
        view!($view, $address, $layout, Bool bool, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64, F16 cutensor::f16, F32 f32, F64 f64, ComplexF32 cutensor::Complex<f32>, ComplexF64 cutensor::Complex<f64>)
    };
    ($view:ident, $address:expr, $layout:expr, $($name:ident $rust:ty),*) => {
        // SAFETY: the arrays that were planned for outlive the plan.
        unsafe {
            match $layout.dtype() {
                $(DType::$name => $view::from_raw_parts(*$address as *mut $rust, $layout),)*
                other => unreachable!("NumPy has no {other}"),
            }
        }
    };
}

impl Contender<f32> for Ours {
    fn time(&self, _: &[&[f32]], _: &mut [&mut [f32]], runs: usize) -> Result<Duration> {
        let (inputs, outputs) = self.addresses.split_at(self.plan.inputs().len());
        let inputs = (inputs.iter().zip(self.plan.inputs()))
            .map(|(address, layout)| view!(TensorView, address, layout).map(Input::from))
            .collect::<Result<Vec<_>, _>>()?;
        let mut outputs = (outputs.iter().zip(self.plan.outputs()))
            .map(|(address, layout)| view!(TensorViewMut, address, layout))
            .collect::<Result<Vec<_>, _>>()?;
        timed(runs, || Ok(self.plan.execute(&inputs, &mut outputs, &self.scalars)?))
    }

    fn describe(&self) -> Value {
        let explanation = self.plan.explain();
        let steps = explanation.steps();
        json!({
            "shapes": self.plan.outputs().iter().map(TensorDescriptor::extents).collect::<Vec<_>>(),
            "order": self.plan.order(),
            "flops": explanation.flops() as f64,
            "bytes": steps.iter().map(|step| step.bytes()).max().unwrap_or(0) as f64,
            "workspace": self.plan.workspace_bytes(),
            "why": steps.first().map(|step| step.why()),
        })
    }
}
