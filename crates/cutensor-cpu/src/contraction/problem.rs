//! A contraction as a batch of matrix products, and the arguments of one run.

use cutensor_core::launch::{Launch, Source};
use cutensor_core::nest::moving_axes;
use cutensor_core::operation::Form;
use cutensor_core::work::Work;
use cutensor_core::{DType, Scalar, UnaryOp};

use super::axes::{ADDEND, Axis, Group, LEFT, OUTPUT, Offsets, RIGHT};
use super::conversion::Conversion;
use super::kernels::{Kernels, Raw, Update};
use crate::Isa;

/// For each index of the batch, rows × depth times depth × columns.
#[derive(Clone, Debug)]
pub(super) struct Problem {
    pub kernels: &'static Kernels,
    /// The type that the kernels compute in.
    pub dtype: DType,
    /// The kept axes that the right factor lacks.
    pub rows: Group,
    /// Those that the left factor lacks.
    pub columns: Group,
    /// The summed axes.
    pub depth: Group,
    /// The kept axes of both factors.
    pub batch: Group,
    /// Bytes in an element of each tensor.
    pub sizes: [usize; 4],
    /// From each input to the kernels' type, and from that to the output.
    pub conversions: [Conversion; 4],
    pub has_addend: bool,
    /// Whether a variation has overruled the usual choice of the left factor.
    pub is_swapped: bool,
    conjugates: [bool; 2],
    /// Which input is the left factor.
    left_input: usize,
    /// Where the walk of each tensor starts, as axes may have been reversed.
    origins: Offsets,
    /// The type that the operation computes in.
    pub arithmetic: DType,
    addend_type: DType,
    /// The bits of a scalar that is one.
    one: u128,
    /// The bits of a scalar that say whether it is zero.
    magnitude: u128,
}

/// The addresses and scalars of one run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Operands {
    addresses: [usize; 4],
    /// It has no addend if β is zero.
    pub update: Update,
}

impl Operands {
    pub fn at(&self, tensor: usize, offset: isize) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.addresses[tensor].wrapping_add_signed(offset))
    }
}

impl Problem {
    /// Groups the axes of a product of two factors, if it sums along any.
    pub fn new(work: &Work, isa: Isa) -> Option<Self> {
        let (operation, nest) = (work.descriptor()?, work.nest());
        let is_product = operation.form() == Form::SumProduct { factors: 2 };
        // A uniform factor may be passed by value.
        if !is_product
            || nest.kept_rank() == nest.extents().len()
            || nest.inputs()[..2].iter().any(|factor| factor.is_uniform())
        {
            return None;
        }
        let arithmetic = operation.arithmetic_type();
        let dtype = match arithmetic {
            // A sum of zeros and ones is nonzero if any is, and in floating point it cannot wrap.
            DType::Bool => DType::F32,
            // The low bits of wrapping sums and products do not depend on width or sign.
            DType::I64 | DType::U64 => DType::U64,
            _ if arithmetic.is_integer() => DType::U32,
            _ => arithmetic,
        };
        let output = &nest.outputs()[0];
        let accesses =
            [&nest.inputs()[0], &nest.inputs()[1], nest.inputs().get(2).unwrap_or(output), output];
        let unary =
            |input: usize| operation.inputs().get(input).map_or(UnaryOp::Identity, |o| o.unary());
        let conjugates = [LEFT, RIGHT].map(|factor| unary(factor) == UnaryOp::Conjugate);
        let input = |tensor: usize| {
            let is_kernels_job = conjugates.get(tensor) == Some(&true);
            let operator = if is_kernels_job { UnaryOp::Identity } else { unary(tensor) };
            Conversion::new(isa, accesses[tensor].dtype(), arithmetic, operator, dtype)
        };
        let has_addend = operation.addend().is_some();
        let sign = |part: usize| 1u128 << (8 * (part + 1) * arithmetic.real().size() - 1);
        let signs = match arithmetic {
            _ if arithmetic.is_complex() => sign(0) | sign(1),
            _ if arithmetic.is_float() => sign(0),
            _ => 0,
        };
        let mut problem = Self {
            kernels: Kernels::get(isa, dtype)?,
            dtype,
            rows: Group::default(),
            columns: Group::default(),
            depth: Group::default(),
            batch: Group::default(),
            sizes: accesses.map(|access| access.dtype().size()),
            conversions: [
                input(LEFT)?,
                input(RIGHT)?,
                if has_addend { input(ADDEND)? } else { Conversion::default() },
                Conversion::new(isa, dtype, arithmetic, UnaryOp::Identity, output.dtype())?,
            ],
            has_addend,
            is_swapped: false,
            conjugates,
            left_input: 0,
            origins: [0; 4],
            arithmetic,
            addend_type: accesses[ADDEND].dtype(),
            one: Scalar::ONE.to_bits(arithmetic),
            magnitude: !signs,
        };
        let size = |factor: usize| nest.size(moving_axes(&accesses[factor].strides));
        let larger = if size(RIGHT) > size(LEFT) { RIGHT } else { LEFT };
        for (index, &extent) in nest.extents().iter().enumerate().rev() {
            let strides =
                accesses.map(|access| access.strides[index] * access.dtype().size() as isize);
            problem.add_axis(extent, strides, larger);
        }
        Some(problem)
    }

    /// A kept axis runs forwards in the output, and a summed one in the `larger` factor.
    fn add_axis(&mut self, extent: usize, mut strides: Offsets, larger: usize) {
        let is_kept = strides[OUTPUT] != 0;
        let runs_backwards = match is_kept {
            true => strides[OUTPUT] < 0,
            false => (strides[larger], strides[larger ^ 1]) < (0, 0),
        };
        if runs_backwards {
            for (origin, stride) in self.origins.iter_mut().zip(&mut strides) {
                *origin += (extent - 1) as isize * *stride;
                *stride = -*stride;
            }
        }
        let group = match (strides[LEFT], strides[RIGHT]) {
            _ if !is_kept => &mut self.depth,
            (_, 0) => &mut self.rows,
            (0, _) => &mut self.columns,
            _ => &mut self.batch,
        };
        group.axes.push(Axis::new(extent, strides));
    }

    /// Exchanges the factors, and so the rows and the columns.
    pub fn transpose(&mut self) {
        std::mem::swap(&mut self.rows, &mut self.columns);
        for group in [&mut self.rows, &mut self.columns, &mut self.depth, &mut self.batch] {
            for axis in &mut group.axes {
                axis.strides.swap(LEFT, RIGHT);
                axis.viewed.swap(LEFT, RIGHT);
            }
        }
        self.sizes.swap(LEFT, RIGHT);
        self.conversions.swap(LEFT, RIGHT);
        self.conjugates.swap(LEFT, RIGHT);
        self.origins.swap(LEFT, RIGHT);
        self.left_input ^= 1;
    }

    /// The numbers of rows, of columns and of products in a sum.
    pub fn dimensions(&self) -> [usize; 3] {
        [self.rows.len(), self.columns.len(), self.depth.len()]
    }

    /// How many products there are for each element of the operands.
    pub fn uses(&self) -> f64 {
        let [rows, columns, depth] = self.dimensions().map(|len| len as f64);
        rows * columns * depth / (rows * depth + depth * columns + rows * columns)
    }

    pub fn kept_axes(&self) -> impl Iterator<Item = &Axis> {
        self.rows.axes.iter().chain(&self.columns.axes).chain(&self.batch.axes)
    }

    /// Whether a micro-kernel can finish elements of the output by itself.
    pub fn can_write_directly(&self) -> bool {
        self.conversions[ADDEND..].iter().all(Conversion::is_identity)
            && self.kept_axes().all(|axis| axis.strides[ADDEND] == axis.strides[OUTPUT])
    }

    /// Roughly how many cycles one thread needs, for arithmetic and for memory.
    pub fn cycles(&self) -> f64 {
        /// A matrix that is large enough to ask about, and is read only once, comes from memory.
        const STREAMED_BYTES_PER_CYCLE: f64 = 8.0;
        let [rows, columns, depth] = self.dimensions().map(|len| len as f64);
        let streamed = if rows.min(columns) == 1.0 {
            rows * columns * depth * self.kernels.size as f64
        } else {
            0.0
        };
        (self.cycles_each() + streamed / STREAMED_BYTES_PER_CYCLE) * self.batch.len() as f64
    }

    /// The same for one product of the batch, in the caches.
    pub fn cycles_each(&self) -> f64 {
        let [rows, columns, depth] = self.dimensions().map(|len| len as f64);
        let Kernels { lanes, width, size, .. } = *self.kernels;
        let arithmetic = (rows / lanes as f64).ceil() * columns * depth * width as f64 / 2.0;
        let bytes = (rows * depth + depth * columns + rows * columns) * size as f64;
        arithmetic + bytes / 32.0 + 20.0
    }

    /// Reads `launch`. An addend passed by value is put in `constant`, which must outlive the run.
    #[inline]
    pub fn operands(&self, launch: &Launch<'_>, constant: &mut Option<Raw>) -> Operands {
        let mut address = |input: usize| match launch.inputs[input] {
            Source::Address(address) => address,
            Source::Value(value) => {
                let raw = Raw::new(value.to_bits(self.addend_type), self.addend_type);
                constant.insert(raw).as_ptr().expose_provenance()
            }
        };
        let bits = |scalar: usize| launch.scalars[scalar].to_bits(self.arithmetic);
        let unless_one = |bits: u128| (bits != self.one).then(|| Raw::new(bits, self.dtype));
        let beta = self.has_addend.then(|| bits(1)).filter(|beta| beta & self.magnitude != 0);
        let mut addresses = [
            address(self.left_input),
            address(self.left_input ^ 1),
            if beta.is_some() { address(2) } else { 0 },
            launch.outputs[0],
        ];
        for (address, origin) in addresses.iter_mut().zip(self.origins) {
            *address = address.wrapping_add_signed(origin);
        }
        let update = Update {
            alpha: unless_one(bits(0)),
            addend: beta.map(|_| addresses[ADDEND].wrapping_sub(addresses[OUTPUT]) as isize),
            beta: beta.and_then(unless_one),
            conjugates: self.conjugates,
            streams: false,
        };
        Operands { addresses, update }
    }
}
