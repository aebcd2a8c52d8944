//! Operands from files, or made up from shapes.

use std::fmt;
use std::path::Path;

use cutensor::{DType, Device, Tensor, TensorDescriptor, TensorView, bf16, f16};

use crate::bytes::filled;
use crate::failure::Outcome;
use crate::npy::NpyInput;
use crate::shape;

/// An operand whose layout is known and whose data has not been touched.
pub enum Operand {
    File(NpyInput),
    Random(TensorDescriptor),
}

/// An operand that a plan can read.
pub enum Loaded {
    /// A column-major operand is held as the row-major tensor with its axes reversed.
    Owned {
        tensor: Tensor,
        is_reversed: bool,
    },
    Mapped(memmap2::Mmap, TensorDescriptor),
}

impl Operand {
    pub fn file(path: &Path) -> Outcome<Self> {
        NpyInput::open(path).map(Self::File)
    }

    pub fn random(shape: &str, dtype: DType) -> Outcome<Self> {
        Ok(Self::Random(TensorDescriptor::contiguous(&shape::extents(shape)?, dtype)?))
    }

    pub fn descriptor(&self) -> &TensorDescriptor {
        match self {
            Self::File(file) => file.descriptor(),
            Self::Random(descriptor) => descriptor,
        }
    }

    /// Random operands with the same `seed` are the same on every run and device.
    pub fn load(self, device: &Device, seed: u64) -> Outcome<Loaded> {
        let (mut extents, dtype) =
            (self.descriptor().extents().to_vec(), self.descriptor().dtype());
        let is_reversed = *self.descriptor() != TensorDescriptor::contiguous(&extents, dtype)?;
        if is_reversed {
            extents.reverse();
        }
        let tensor = match self {
            Self::File(file) => file.load(device, &extents)?,
            Self::Random(_) => {
                let mut generator = fastrand::Rng::with_seed(seed);
                filled(device, &extents, dtype, |chunk| {
                    fill_random(chunk, dtype, &mut generator);
                    Ok(())
                })?
            }
        };
        Ok(Loaded::Owned { tensor, is_reversed })
    }

    pub fn is_worth_mapping(&self) -> bool {
        matches!(self, Self::File(file) if file.is_worth_mapping())
    }

    /// For a rank, which may need little of it.
    pub fn map_or_load(self, seed: u64) -> Outcome<Loaded> {
        match &self {
            Self::File(file) if file.is_worth_mapping() => {
                Ok(Loaded::Mapped(file.map()?, file.descriptor().clone()))
            }
            _ => self.load(&Device::cpu_serial(), seed),
        }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.descriptor().dtype(), self.descriptor().extents())?;
        match self {
            Self::File(file) => write!(f, " in {}", file.path().display()),
            Self::Random(_) => Ok(()),
        }
    }
}

impl Loaded {
    pub fn view(&self) -> Outcome<TensorView<'_>> {
        Ok(match self {
            Self::Owned { tensor, is_reversed: false } => tensor.view(),
            Self::Owned { tensor, is_reversed: true } => {
                tensor.view().permute(&(0..tensor.extents().len()).rev().collect::<Vec<_>>())?
            }
            Self::Mapped(bytes, layout) => TensorView::from_bytes(bytes, layout, 0)?,
        })
    }
}

/// Floats are uniform in [−1, 1), and integers in 0 to 3.
fn fill_random(bytes: &mut [u8], dtype: DType, generator: &mut fastrand::Rng) {
    fn fill<const N: usize>(bytes: &mut [u8], mut next: impl FnMut() -> [u8; N]) {
        bytes.as_chunks_mut().0.iter_mut().for_each(|element| *element = next());
    }
    let mut float = || generator.i32(..) as f32 / 2f32.powi(31);
    match dtype.real() {
        DType::F16 => fill(bytes, || f16::from_f32(float()).to_ne_bytes()),
        DType::BF16 => fill(bytes, || bf16::from_f32(float()).to_ne_bytes()),
        DType::F32 => fill(bytes, || float().to_ne_bytes()),
        DType::F64 => fill(bytes, || (generator.i64(..) as f64 / 2f64.powi(63)).to_ne_bytes()),
        DType::Bool => fill(bytes, || [generator.u8(..2)]),
        DType::U8 | DType::I8 => fill(bytes, || [generator.u8(..4)]),
        DType::U16 | DType::I16 => fill(bytes, || generator.u16(..4).to_ne_bytes()),
        DType::U32 | DType::I32 => fill(bytes, || generator.u32(..4).to_ne_bytes()),
        _ => fill(bytes, || generator.u64(..4).to_ne_bytes()),
    }
}
