//! `cutensor einsum`.

use std::path::{Path, PathBuf};

use cutensor::{DType, Device, Installation, OperationDescriptor, Scalar, TensorDescriptor};

use crate::destination::Destination;
use crate::failure::{Failure, Outcome};
use crate::job::{self, Job};
use crate::network::Ordering;
use crate::operand::Operand;
use crate::ranks::{Sharing, Task};
use crate::settings::{LocalRank, Settings};
use crate::shape;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cutensor einsum 'ij,jk->ik' a.npy b.npy -o c.npy
  cutensor einsum 'ij,jk->ik' --shapes 512x256,256x64 --repeat 10
  cutensor einsum 'ij,jk,kl->il' --shapes 900x800,800x700,700x600 --memory-cap 1MiB --explain
  mpiexec -n 4 cutensor einsum 'ij,jk->ik' a.npy b.npy -o c.npy --distributed --checkpoint saved")]
pub struct Einsum {
    /// An equation in NumPy's syntax. Quote it, or the shell takes '>' for its own
    #[arg(allow_hyphen_values = true)]
    equation: String,
    /// One .npy file for each operand
    #[arg(required_unless_present = "shapes", conflicts_with_all = ["shapes", "dtype"])]
    files: Vec<PathBuf>,
    /// Seeded random operands of these shapes instead, such as 512x256,256x64; a scalar is -
    #[arg(long, allow_hyphen_values = true)]
    shapes: Option<String>,
    /// The type of random operands: f16, bf16, f32, f64, c32, c64, i8 to i64, u8 to u64, bool
    #[arg(long, default_value = "f32")]
    dtype: DType,
    /// The type of the result; the arithmetic is at least that wide [default: as NumPy promotes]
    #[arg(long, value_name = "TYPE")]
    out_dtype: Option<DType>,
    /// Save the result as a .npy file; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    ordering: Ordering,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    sharing: Sharing,
}

impl Einsum {
    pub fn run(self) -> Outcome {
        let (sharing, settings) = (&self.sharing, &self.settings);
        if sharing.distributed {
            return sharing.run_on_mpi(settings, |group| {
                if group.size() > 1 {
                    self.check_files_are_regular()?;
                }
                self.task(group.rank() == 0)
            });
        }
        let task = self.task(true)?;
        let ordinals = settings.ordinals();
        let is_job = sharing.is_asked_for() || ordinals.len() > 1;
        if is_job && settings.explain && !ordinals.is_empty() && Installation::count_gpus() == 0 {
            return Err(Failure::input(
                "with no GPU here, explain a job's slices with --device cpu",
            ));
        }
        if ordinals.len() > 1 {
            let gpus = ordinals.into_iter().map(Device::cuda).collect::<Result<Vec<_>, _>>()?;
            return sharing.run_on_devices(settings, task, &gpus);
        }
        let device = match sharing.is_asked_for() {
            true => Some(settings.open_device(LocalRank::ALONE)?),
            false => job::one_device(settings)?,
        };
        if let Some(device) = &device
            && (sharing.is_asked_for() || task.exceeds(device)?)
        {
            return sharing.run_on_devices(settings, task, std::slice::from_ref(device));
        }
        let Task { operation, options, operands, destination } = task;
        let (scalars, destinations) = (vec![Scalar::ONE], vec![destination]);
        Job { operation: &operation, options, operands, scalars, destinations }
            .run(settings, device)
    }

    /// Only the root has a destination.
    fn task(&self, is_root: bool) -> Outcome<Task> {
        self.check_quoting()?;
        let operands = self.operands()?;
        let descriptors: Vec<_> =
            operands.iter().map(|operand| operand.descriptor().clone()).collect();
        let mut operation = OperationDescriptor::einsum(&self.equation, &descriptors)?;
        if let Some(dtype) = self.out_dtype {
            let output = TensorDescriptor::contiguous(operation.output().extents(), dtype)?;
            operation = operation.with_output(output)?;
        }
        Ok(Task {
            operation,
            options: self.ordering.apply(&self.equation, self.settings.plan_options())?,
            operands,
            destination: self
                .output
                .as_deref()
                .filter(|_| is_root)
                .map(Destination::new)
                .transpose()?,
        })
    }

    /// A launcher feeds a pipe to one rank, and the others would wait on theirs forever.
    fn check_files_are_regular(&self) -> Outcome {
        let is_pipe =
            |path: &&PathBuf| path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir());
        match self.files.iter().find(is_pipe) {
            Some(path) => {
                Err(Failure::input("every rank reads it, so it cannot be a pipe")
                    .of(path.display()))
            }
            None => Ok(()),
        }
    }

    /// Of an unquoted equation, a shell passes on only what comes before the `>`.
    fn check_quoting(&self) -> Outcome {
        let is_stump = |word: &Path| word.to_string_lossy().ends_with('-') && !word.exists();
        if self.equation.ends_with('-') || self.files.iter().any(|file| is_stump(file)) {
            return Err(Failure::input(
                "an argument ends with '-': put the equation in quotes, or the shell takes its '>' \
                 as a redirection. To read standard input, name /dev/stdin",
            ));
        }
        Ok(())
    }

    fn operands(&self) -> Outcome<Vec<Operand>> {
        let Some(shapes) = &self.shapes else {
            return self.files.iter().map(|path| Operand::file(path)).collect();
        };
        let operands = shape::split(shapes).map(|shape| Operand::random(shape, self.dtype));
        let operands: Vec<_> = operands.collect::<Outcome<_>>()?;
        let (found, terms) = (operands.len(), self.equation.split(',').count());
        if found > terms && operands.iter().all(|operand| operand.descriptor().rank() == 1) {
            return Err(Failure::input(format!(
                "the equation has {terms} input term(s), but --shapes gives {found} vectors: commas \
                 separate operands, so write one shape as 2x3 or (2, 3)"
            )));
        }
        Ok(operands)
    }
}
