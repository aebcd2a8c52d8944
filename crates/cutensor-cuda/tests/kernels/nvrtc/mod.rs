//! Kernels built by the real NVRTC and run on the PTX interpreter, with every check on.

mod builds;
mod check;
mod layouts;
mod operators;
mod programs;
mod traffic;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use cutensor_core::Scalar;
use cutensor_core::launch::{Launch, Source};
use cutensor_core::work::Work;
use cutensor_cuda::Target;
use cutensor_cuda::codegen::{Kernel, Kernels};
use cutensor_cuda::kernel::Compiler;
use cutensor_ptx::{GlobalMemory, Module, Report};

use crate::array::Array;

/// Each array has this much address space, with its element at index zero in the middle.
const REGION_BITS: u32 = 48;

/// Where an input of a [`Run`] comes from.
#[derive(Clone, Copy)]
enum Input<'a> {
    Array(&'a Array),
    Value(Scalar),
    /// The memory of this output.
    Output(usize),
    /// An address with no memory behind it.
    Absent,
}

struct Run<'a> {
    target: Target,
    inputs: Vec<Input<'a>>,
    scalars: &'a [Scalar],
    profile: bool,
}

struct Outcome {
    outputs: Vec<Array>,
    /// The explanation of each launch, joined.
    why: String,
    /// For the first launch.
    report: Report,
}

impl<'a> Run<'a> {
    /// On a GPU so small that small tensors fill it.
    fn new(inputs: &'a [Array]) -> Self {
        let inputs = inputs.iter().map(Input::Array).collect();
        Self { target: Target::new(90, 1), inputs, scalars: &[], profile: false }
    }

    /// `outputs` give the old contents; one with none is filled with a pattern.
    fn run(&self, work: &Work, outputs: &[Array]) -> Outcome {
        let kernels = Kernels::new(work, &self.target, None).unwrap();
        let prepare = |output: &Array| {
            if output.elements.is_empty() { output.clone().unset() } else { output.clone() }
        };
        let mut memory = Memory {
            arrays: outputs.iter().map(prepare).collect(),
            writable: outputs.len(),
            workspace: vec![0xFF; kernels.workspace_bytes()],
        };
        let mut sources = Vec::new();
        for input in &self.inputs {
            sources.push(match *input {
                Input::Array(array) => {
                    memory.arrays.push(array.clone());
                    Source::Address(memory.address(memory.arrays.len() - 1))
                }
                Input::Value(value) => Source::Value(value),
                Input::Output(output) => Source::Address(memory.address(output)),
                Input::Absent => Source::Address(4096),
            });
        }
        let addresses: Vec<_> = (0..outputs.len()).map(|output| memory.address(output)).collect();
        let launch = Launch {
            inputs: &sources,
            outputs: &addresses,
            scalars: self.scalars,
            workspace: WORKSPACE,
        };
        let mut reports = Vec::new();
        for kernel in kernels.launches() {
            let mut shape = cutensor_ptx::Launch::new(kernel.grid, [kernel.threads, 1, 1], 0);
            shape.profile = self.profile;
            let report = load(&kernel.source, self.target.architecture())
                .launch(&shape, &[kernel.arguments.clone().bind(&launch)], &mut memory)
                .unwrap_or_else(|fault| panic!("{fault}\n{}\n{}", kernel.why, kernel.source));
            reports.push(report);
        }
        memory.arrays.truncate(outputs.len());
        let whys: Vec<_> = kernels.launches().iter().map(|kernel| kernel.why.as_str()).collect();
        Outcome { outputs: memory.arrays, why: whys.join("; "), report: reports[0] }
    }
}

fn load(source: &Arc<str>, architecture: u32) -> cutensor_ptx::Kernel {
    type Loaded = HashMap<(Arc<str>, u32), cutensor_ptx::Kernel>;
    static LOADED: LazyLock<Mutex<Loaded>> = LazyLock::new(Mutex::default);
    let key = (source.clone(), architecture);
    if let Some(kernel) = LOADED.lock().unwrap().get(&key) {
        return kernel.clone();
    }
    // Only the PTX is run, so the assembler need not optimise.
    let compiled = Compiler::load().unwrap().compile(source, architecture, &["-Xptxas=-O0"]);
    let compiled = compiled.unwrap_or_else(|error| panic!("{error}\n{source}"));
    let kernel = Module::parse(&compiled.ptx).unwrap().kernel(Kernel::ENTRY).unwrap();
    LOADED.lock().unwrap().insert(key, kernel.clone());
    kernel
}

/// In region 0, before the arrays.
const WORKSPACE: usize = 1 << (REGION_BITS - 1);

/// Refuses the gaps between elements, and writes to inputs.
struct Memory {
    /// The outputs first.
    arrays: Vec<Array>,
    writable: usize,
    workspace: Vec<u8>,
}

impl Memory {
    fn address(&self, index: usize) -> usize {
        let array = &self.arrays[index];
        ((index + 1) << REGION_BITS) + WORKSPACE + array.shift * array.dtype().size()
    }

    /// Calls `visit` with each stored piece of the range, and its position in the range.
    fn visit(
        &mut self,
        address: u64,
        length: usize,
        mut visit: impl FnMut(&mut [u8], usize),
    ) -> Result<(), String> {
        let Some(index) = (address as usize >> REGION_BITS).checked_sub(1) else {
            let start = (address as usize).checked_sub(WORKSPACE).ok_or("no memory")?;
            visit(self.workspace.get_mut(start..start + length).ok_or("past the workspace")?, 0);
            return Ok(());
        };
        let size = self.arrays.get(index).ok_or("no memory")?.dtype().size();
        let start = address as isize - self.address(index) as isize;
        for position in (0..length).step_by(size) {
            let byte = start + position as isize;
            let offset = byte.div_euclid(size as isize);
            let bits = self.arrays[index].elements.get_mut(&offset).ok_or("not an element")?;
            let mut bytes = bits.to_le_bytes();
            visit(
                &mut bytes[byte.rem_euclid(size as isize) as usize..][..size.min(length)],
                position,
            );
            *bits = u128::from_le_bytes(bytes);
        }
        Ok(())
    }
}

impl GlobalMemory for Memory {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), String> {
        self.visit(address, bytes.len(), |stored, at| {
            bytes[at..][..stored.len()].copy_from_slice(stored)
        })
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), String> {
        if address as usize >> REGION_BITS > self.writable {
            return Err("an input".into());
        }
        self.visit(address, bytes.len(), |stored, at| {
            stored.copy_from_slice(&bytes[at..][..stored.len()])
        })
    }
}
