//! A lent workspace may start anywhere and hold anything, and nothing beside it is written.

use cutensor::{
    DType, Device, Input, OperationDescriptor, Plan, Result, Scalar, Tensor, TensorDescriptor,
    TensorViewMut, f16,
};

use crate::ones;

/// As a float of any width, it is NaN.
const FILLER: u8 = 0xff;

/// A sum of products of ones that needs scratch memory, and the number of terms in each result.
struct Job {
    plan: Plan,
    operands: Vec<Tensor>,
    terms: f32,
}

impl Job {
    fn new(device: &Device, equation: &str, operands: Vec<Tensor>, terms: f32) -> Self {
        let layouts: Vec<_> = operands.iter().map(|operand| operand.descriptor().clone()).collect();
        let plan = device.plan(&OperationDescriptor::einsum(equation, &layouts).unwrap()).unwrap();
        assert!(plan.workspace_bytes() > 0, "{equation} needs no workspace");
        Self { plan, operands, terms }
    }

    fn chain(device: &Device) -> Self {
        let operands = [[9, 30], [30, 31], [31, 7], [7, 5]].map(|shape| ones(device, &shape));
        Self::new(device, "ij,jk,kl,lm->im", operands.into(), 30. * 31. * 7.)
    }

    fn run(&self, workspace: &mut TensorViewMut<'_>) -> Result<()> {
        let mut output =
            Tensor::zeros(self.plan.device(), self.plan.outputs()[0].extents(), DType::F32)?;
        let inputs: Vec<Input> = self.operands.iter().map(Input::from).collect();
        let outputs = &mut [output.view_mut()];
        self.plan.execute_with_workspace(&inputs, outputs, &[Scalar::ONE], workspace)?;
        assert!(output.to_vec::<f32>()?.iter().all(|&sum| sum == self.terms));
        Ok(())
    }
}

#[test]
fn the_reported_size_is_enough_at_any_address() {
    let device = Device::cpu_with_threads(2).unwrap();
    let halves = Tensor::from_slice(&device, &[67, 301], &vec![f16::ONE; 67 * 301]).unwrap();
    let jobs = [
        Job::chain(&device),
        Job::new(&device, "ij,jk->ki", vec![halves, ones(&device, &[301, 133])], 301.),
        Job::new(&device, "ijk->kj", vec![ones(&device, &[3, 301, 517])], 3.),
    ];
    for job in jobs {
        let bytes = job.plan.workspace_bytes();
        for (misalignment, stride) in [(0, 1), (1, 1), (1, -1), (129, 1), (255, -1)] {
            let mut memory = vec![FILLER; bytes + 1024];
            let start = 256 + memory.as_ptr().align_offset(256) + misalignment;
            let layout = TensorDescriptor::strided(&[bytes], &[stride], DType::U8).unwrap();
            let offset = if stride < 0 { start + bytes - 1 } else { start };
            job.run(&mut TensorViewMut::from_slice(&mut memory, &layout, offset).unwrap()).unwrap();

            let written: Vec<usize> =
                (0..memory.len()).filter(|&at| memory[at] != FILLER).collect();
            assert!(written[0] >= start && written[written.len() - 1] < start + bytes);
        }
    }
}

#[test]
fn a_workspace_with_gaps_is_refused() {
    let job = Job::chain(&Device::cpu_serial());
    let bytes = job.plan.workspace_bytes();
    let mut memory = vec![FILLER; 2 * bytes];
    let layout = TensorDescriptor::strided(&[bytes], &[2], DType::U8).unwrap();
    let outcome = job.run(&mut TensorViewMut::from_slice(&mut memory, &layout, 0).unwrap());
    assert!(outcome.unwrap_err().to_string().contains("no gaps"));
    assert!(memory.iter().all(|&byte| byte == FILLER));
}

#[test]
fn a_workspace_over_an_input_is_refused() {
    let job = Job::chain(&Device::cpu_serial());
    let bytes = job.plan.workspace_bytes();
    let mut memory = vec![1f32; bytes];
    let (base, layout) = (memory.as_mut_ptr(), TensorDescriptor::contiguous(&[bytes], DType::U8));
    let mut inputs: Vec<Input> = job.operands.iter().map(Input::from).collect();
    // SAFETY: both are within `memory`. They break the terms by sharing it, which is what the
    // execution is to notice before it touches anything.
    let (input, workspace) = unsafe {
        let input = cutensor::TensorView::from_raw_parts(base, &job.plan.inputs()[3]);
        (input, TensorViewMut::from_raw_parts(base.cast::<u8>(), &layout.unwrap()))
    };
    inputs[3] = input.unwrap().into();
    let mut output = ones(job.plan.device(), job.plan.outputs()[0].extents());
    let (outputs, workspace) = (&mut [output.view_mut()], &mut workspace.unwrap());
    let outcome = job.plan.execute_with_workspace(&inputs, outputs, &[Scalar::ONE], workspace);
    assert!(outcome.unwrap_err().to_string().starts_with("input 3 overlaps the workspace"));
    assert!(memory.iter().all(|&value| value == 1.));
}
