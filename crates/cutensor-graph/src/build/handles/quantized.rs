//! Weights and activations as codes of 8 or 4 bits, with a scale for each group of 32.

use cutensor::{DType, ReductionOp, Result, Tensor, TensorDescriptor, TensorView};

use super::{GraphBuilder, Value};
use crate::mistake::Mistake;
use crate::{Sym, View};

const GROUP: usize = Sym::DEFAULT_GROUP;
const SCALE_BYTES: usize = 2;
/// A nibble stands for itself less this.
const NIBBLE_OFFSET: i32 = 8;

/// A way to store each group of 32 numbers along the last axis, named as in GGUF. Scales are `F16`, with
/// extents `[.., groups]`.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum BlockFormat {
    /// `I8` codes with extents `[.., groups, 32]`. A number is its code times its scale.
    Q8_0,
    /// `U8` codes with extents `[.., groups, 16]`. The low nibbles are the first 16 numbers and the high
    /// ones the rest. A number is its nibble less 8, times its scale.
    Q4_0,
}

impl BlockFormat {
    /// The type of the codes, and how many a group has.
    const fn codes(self) -> (DType, usize) {
        match self {
            Self::Q8_0 => (DType::I8, GROUP),
            Self::Q4_0 => (DType::U8, GROUP / 2),
        }
    }

    /// The codes and scales of `values`, computed on their device as GGUF's own tools do, except that
    /// Q8_0 [divides](Sym::Quantize) by the scale where they multiply by its reciprocal. A value that is
    /// halfway between two codes may so get the other.
    ///
    /// # Errors
    /// Unless the values are real floating-point, with whole groups along their last axis.
    pub fn quantize(self, values: &Tensor) -> Result<[Tensor; 2]> {
        let builder = GraphBuilder::new();
        let quantized = builder.input("values", values.descriptor()).quantize(self);
        quantized.codes.output("codes");
        quantized.scales.output("scales");
        let graph = builder.finish()?;
        let zeros = |name| {
            graph
                .descriptor(name)
                .and_then(|it| Tensor::zeros(values.device(), it.extents(), it.dtype()))
        };
        let (mut codes, mut scales) = (zeros("codes")?, zeros("scales")?);
        let outputs = &mut [("codes", codes.view_mut()), ("scales", scales.view_mut())];
        graph.compile(values.device())?.run(&[("values", values.view())], outputs, &[])?;
        Ok([codes, scales])
    }

    /// The codes and scales of blocks that lie as in a GGUF file, with no copy. `blocks` is `U8`, with
    /// extents `[.., groups, 34]` for Q8_0 and `[.., groups, 18]` for Q4_0: a scale, then its codes.
    ///
    /// ```
    /// use cutensor_graph::{BlockFormat, DType, Device, GraphBuilder, Tensor, Weights};
    ///
    /// // One row of one group: the scale 0.5, and the nibbles 9 and 12.
    /// let device = Device::auto();
    /// let file = Tensor::from_slice(&device, &[1, 1, 18], &[&[0, 0x38], &[0xc9u8; 16][..]].concat())?;
    /// let [codes, scales] = BlockFormat::Q4_0.split(file.view())?;
    /// let weights = Weights::from_iter([("codes", codes), ("scales", scales)]);
    ///
    /// let x = Tensor::from_slice(&device, &[32], &[1f32; 32])?;
    /// let builder = GraphBuilder::new();
    /// let [codes, scales] = ["codes", "scales"].map(|name| builder.weight(&weights, name));
    /// let matrix = builder.quantized(BlockFormat::Q4_0, codes, scales).value();
    /// builder.einsum("ok,k->o", [matrix, builder.input("x", x.descriptor())]).output("y");
    ///
    /// let mut product = builder.finish()?.compile(&device)?.bind(&weights)?;
    /// let mut y = Tensor::zeros(&device, &[1], DType::F32)?;
    /// product.run(&[("x", x.view())], &mut [("y", y.view_mut())], &[])?;
    /// assert_eq!(y.to_vec::<f32>()?, [0.5 * (16. * 1. + 16. * 4.)]);
    /// # Ok::<(), cutensor_graph::Error>(())
    /// ```
    ///
    /// # Errors
    /// Unless `blocks` is such a tensor, with each block contiguous and an even number of bytes from the
    /// next. A run fails if they start at an odd address.
    pub fn split(self, blocks: TensorView<'_>) -> Result<[TensorView<'_>; 2]> {
        let ((dtype, count), found) = (self.codes(), blocks.descriptor().clone());
        let last = found.rank().saturating_sub(1);
        let part = |start, length, dtype| {
            blocks.clone().narrow(last, start, length).ok()?.reinterpret(dtype)
        };
        let is_block = found.rank() >= 2 && found.extents()[last] == SCALE_BYTES + count;
        let views = || {
            Some([
                part(SCALE_BYTES, count, dtype)?,
                part(0, SCALE_BYTES, DType::F16)?.without_last_axis()?,
            ])
        };
        views().filter(|_| is_block).ok_or_else(|| {
            let needed = format!(
                "{self:?} needs u8 with extents [.., groups, {}], in contiguous blocks",
                SCALE_BYTES + count
            );
            Mistake::Blocks { name: "blocks", found, needed }.into()
        })
    }
}

/// Codes and their scales in a [`GraphBuilder`].
///
/// An einsum of its [`value`](Self::value) reads the codes, and never stores them dequantised. If both
/// factors are quantised, and one in Q8_0, the CPU multiplies each group in integers.
#[derive(Clone, Copy, Debug)]
pub struct Quantized<'a> {
    format: BlockFormat,
    codes: Value<'a>,
    scales: Value<'a>,
}

impl GraphBuilder {
    /// Takes `codes` and `scales` as numbers in `format`. The scales may have any floating-point type.
    pub fn quantized<'a>(
        &'a self,
        format: BlockFormat,
        codes: Value<'a>,
        scales: Value<'a>,
    ) -> Quantized<'a> {
        let codes = self.apply("", [codes, scales], |graph, _, [codes, scales]| {
            let ((dtype, count), found, groups) =
                (format.codes(), graph.descriptor(codes)?, graph.descriptor(scales)?);
            if groups.rank() == 0 || !groups.dtype().is_float() {
                let needed = "floats with extents [.., groups] are needed".into();
                return Err(
                    Mistake::Blocks { name: "scales", found: groups.clone(), needed }.into()
                );
            }
            let expected =
                TensorDescriptor::contiguous(&[groups.extents(), &[count]].concat(), dtype)?;
            if (found.dtype(), found.extents()) != (dtype, expected.extents()) {
                let needed = format!(
                    "with these scales {format:?} needs {dtype} with extents {:?}",
                    expected.extents()
                );
                return Err(Mistake::Blocks { name: "codes", found: found.clone(), needed }.into());
            }
            Ok(codes.into())
        });
        Quantized { format, codes, scales }
    }
}

impl<'a> Value<'a> {
    /// Rounds each group of the last axis to `format`.
    pub fn quantize(self, format: BlockFormat) -> Quantized<'a> {
        let (builder, mut name) = (self.builder, String::new());
        let codes = builder.apply("codes", [self], |graph, out, [x]| {
            name = format!("{out}.scales");
            graph.quantize(out, &name, x)
        });
        let scales = builder.apply("", [], |_, _, []| Ok(name));
        match format {
            BlockFormat::Q8_0 => Quantized { format, codes, scales },
            // The Q8_0 ops above have checked the value. Nothing reads them, so they are dropped as dead.
            BlockFormat::Q4_0 => self.cast(DType::F32).reshape(&codes.extents()).nibbles(),
        }
    }

    /// Q4_0 of `[.., groups, 32]`. The element of greatest magnitude, or the first of two, gets the nibble 0.
    fn nibbles(self) -> Quantized<'a> {
        let (builder, last) = (self.builder, self.extents().len().saturating_sub(1));
        let column = |value: Self| value.reshape(&[&value.extents()[..], &[1]].concat());
        let first = column(self.map(|x| x.abs()).argmax(last));
        let alone = builder
            .map([self, builder.iota(GROUP, DType::I64), first], |[x, at, first]| {
                at.equal(first).select(x, 0)
            });
        let scales = alone.reduce(ReductionOp::Sum, &[last]) / -f64::from(NIBBLE_OFFSET);
        let nibbles = builder.map([self, column(scales)], |[x, scale]| {
            let inverse = scale.equal(0).select(0, scale.recip());
            (x * inverse + (f64::from(NIBBLE_OFFSET) + 0.5)).cast(DType::U8).minimum(15)
        });
        let [low, high] = [0, GROUP / 2]
            .map(|start| nibbles.view(View::Narrow { axis: last, start, length: GROUP / 2 }));
        Quantized {
            format: BlockFormat::Q4_0,
            codes: low | high << 4,
            scales: scales.cast(DType::F16),
        }
    }
}

impl<'a> Quantized<'a> {
    /// The numbers as `F32`, with each row's groups as one axis. Call it again for each product: a value
    /// that two ops read is stored.
    pub fn value(self) -> Value<'a> {
        let (builder, groups) = (self.codes.builder, self.scales.extents());
        let within =
            |value: Value<'a>, inner: &[usize]| value.reshape(&[&groups[..], inner].concat());
        let numbers = match self.format {
            BlockFormat::Q8_0 => builder
                .map([self.codes, within(self.scales, &[1])], |[code, scale]| {
                    code.cast(DType::F32) * scale.cast(DType::F32)
                }),
            BlockFormat::Q4_0 => {
                let half = builder.iota(2, DType::U8).reshape(&[2, 1]);
                let operands =
                    [within(self.codes, &[1, GROUP / 2]), half, within(self.scales, &[1, 1])];
                builder.map(operands, |[byte, half, scale]| {
                    (((byte >> (half * 4)) & 15).cast(DType::F32) - NIBBLE_OFFSET)
                        * scale.cast(DType::F32)
                })
            }
        };
        let mut extents = groups;
        extents.last_mut().into_iter().for_each(|groups| *groups *= GROUP);
        numbers.reshape(&extents)
    }

    /// The codes and scales at `positions` of `axis`, which is not the last; zeros where they are out of range.
    pub fn gather(self, axis: usize, positions: Value<'a>) -> Self {
        Self {
            codes: self.codes.gather(axis, positions),
            scales: self.scales.gather(axis, positions),
            ..self
        }
    }
}
