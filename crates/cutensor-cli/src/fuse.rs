//! `cutensor fuse`.

use std::path::Path;

use cutensor::DType;
use cutensor_fused::ParsedProgram;

use crate::destination::Destination;
use crate::failure::{Failure, Outcome};
use crate::job::Job;
use crate::operand::Operand;
use crate::settings::Settings;
use crate::shape;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cutensor fuse 'y = (a + b) * c; z = tanh(y)' a=a.npy b=b.npy c=c.npy -o y=y.npy -o z=z.npy
  cutensor fuse 'y = where(a > b, a, 0.1 * a)' --shapes a=512x512,b=512 --repeat 10")]
pub struct Fuse {
    /// Assignments in Python's syntax with NumPy's functions, separated by ';' or new lines
    #[arg(allow_hyphen_values = true)]
    program: String,
    /// A name and a .npy file for each input
    #[arg(value_name = "NAME=FILE", conflicts_with_all = ["shapes", "dtype"])]
    files: Vec<String>,
    /// Seeded random inputs of these shapes instead, such as a=512x512,b=512; a scalar is -
    #[arg(long, value_name = "NAME=SHAPE")]
    shapes: Vec<String>,
    /// The type of random inputs: f16, bf16, f32, f64, c32, c64, i8 to i64, u8 to u64, bool
    #[arg(long, default_value = "f32")]
    dtype: DType,
    /// Compute this name and save it as a .npy file [default: compute the names that nothing reads]
    #[arg(short, long = "output", value_name = "NAME=FILE")]
    outputs: Vec<String>,
    #[command(flatten)]
    settings: Settings,
}

impl Fuse {
    pub fn run(self) -> Outcome {
        let (mut inputs, mut operands) = (Vec::new(), Vec::new());
        let files = self.files.iter().map(|file| {
            let (name, path) = named(file, "an input as NAME=FILE, such as a=a.npy")?;
            Outcome::Ok((name, Operand::file(Path::new(path))?))
        });
        let shapes = self.shapes.iter().flat_map(|list| shape::split(list)).map(|shape| {
            let (name, extents) = named(shape, "a shape as NAME=SHAPE, such as a=512x256")?;
            Ok((name, Operand::random(extents, self.dtype)?))
        });
        for input in files.chain(shapes) {
            let (name, operand) = input?;
            inputs.push((name, operand.descriptor().dtype()));
            operands.push(operand);
        }
        let (names, mut destinations) = self.destinations()?;
        let program = ParsedProgram::new(&self.program, &inputs, &names)?;
        destinations.resize(program.output_names().len(), None);
        let descriptors: Vec<_> =
            operands.iter().map(|operand| operand.descriptor().clone()).collect();
        let job = Job {
            operation: &program.bind(&descriptors)?,
            options: self.settings.plan_options(),
            operands,
            scalars: vec![],
            destinations,
        };
        job.run(&self.settings, crate::job::one_device(&self.settings)?)
    }

    fn destinations(&self) -> Outcome<(Vec<&str>, Vec<Option<Destination>>)> {
        let (mut names, mut destinations) = (Vec::new(), Vec::new());
        for output in &self.outputs {
            let (name, path) = named(output, "an output as NAME=FILE, such as -o y=y.npy")?;
            let destination = Destination::new(Path::new(path))?;
            if let Some(earlier) = destinations.iter().position(|it| destination.collides_with(it))
            {
                let earlier = &self.outputs[earlier];
                return Err(Failure::input(format!("'{earlier}' and '{output}' write one file")));
            }
            names.push(name);
            destinations.push(destination);
        }
        Ok((names, destinations.into_iter().map(Some).collect()))
    }
}

fn named<'a>(argument: &'a str, form: &str) -> Outcome<(&'a str, &'a str)> {
    match argument.split_once('=') {
        Some((name, value)) if !value.is_empty() => Ok((name.trim(), value)),
        _ => Err(Failure::input(format!("cannot read '{argument}'; write {form}"))),
    }
}
