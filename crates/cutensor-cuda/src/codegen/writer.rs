//! Accumulates the source and the arguments of one kernel.
//!
//! The index along axis 2 of the nest is always the variable `i2`, so an offset can be written
//! wherever the indices of the axes that its tensor moves along are in scope. Index arithmetic is
//! unsigned and wraps; an offset becomes signed only when it is added to a pointer.

use std::collections::BTreeMap;

use cutensor_core::nest::{Access, Nest};
use cutensor_core::program::Value;
use cutensor_core::{Error, ErrorKind, Result};

use super::arguments::{ArgumentsBuilder, Binding};
use super::expression::element_type;
use super::functions::Functions;
use super::lanes::{Cut, Lanes, tensors};
use super::weight::{outlined, passed_constants};
use super::{Kernel, prelude};

const MAX_GRID_X: usize = i32::MAX as usize;
const MAX_GRID_Y: usize = 65_535;
const MAX_PARAMETER_BYTES: usize = 32_764;
/// Declares the index of an axis, along which a scope's tensors need not move.
const INDEX: &str = "[[maybe_unused]] const Index";

/// Values that are already at hand, each with an expression for it that may use `lane`.
pub(super) type KnownValues = BTreeMap<Value, String>;

/// Something that writes lines of a kernel's body.
pub(super) trait Emit: Sized {
    /// Appends a line, indented by the braces so far.
    fn line(&mut self, line: &str);

    /// Appends `head`, such as a condition, and what `body` writes in braces after it.
    fn block(&mut self, head: &str, body: impl FnOnce(&mut Self)) {
        self.line(&format!("{head} {{"));
        body(self);
        self.line("}");
    }

    /// Appends a fully unrolled loop of `variable` up to `count`.
    fn unrolled(&mut self, variable: &str, count: usize, body: impl FnOnce(&mut Self)) {
        self.line("#pragma unroll");
        self.block(&format!("for (int {variable} = 0; {variable} < {count}; ++{variable})"), body);
    }
}

/// Appends a formatted line to an [`Emit`]. The arguments may themselves use it.
macro_rules! emit {
    ($writer:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $writer.line(&line);
    }};
}
pub(super) use emit;

pub(super) struct Writer<'a> {
    pub nest: &'a Nest,
    pub arguments: ArgumentsBuilder,
    /// Whether indices need 64 bits.
    is_wide: bool,
    blocks: usize,
    /// The blocks that must fit on a multiprocessor together, which limits registers.
    pub resident_blocks: Option<usize>,
    /// Whether each value is computed by a call, and the functions called so far.
    pub outlined: Vec<bool>,
    pub functions: Functions,
    /// Whether each value is a constant that is an argument, and not in the source.
    pub is_passed: Vec<bool>,
    body: String,
    depth: usize,
}

impl Emit for Writer<'_> {
    fn line(&mut self, line: &str) {
        self.depth -= usize::from(line.starts_with('}'));
        self.body.extend(std::iter::repeat_n("    ", self.depth).chain([line, "\n"]));
        self.depth += usize::from(line.ends_with('{'));
    }
}

impl<'a> Writer<'a> {
    /// Starts a kernel in which `block` counts up to `blocks`.
    pub fn new(nest: &'a Nest, blocks: usize) -> Self {
        Self::reaching(nest, blocks, 0)
    }

    /// The same, where indices also count up to `most`.
    pub fn reaching(nest: &'a Nest, blocks: usize, most: usize) -> Self {
        let spans = tensors(nest).map(|access| access.tensor.span().len());
        let is_wide = spans
            .chain([nest.kept_size(), nest.reduced_size(), most])
            .any(|size| size > i32::MAX as usize);
        let arguments = ArgumentsBuilder::default();
        let mut writer = Self {
            nest,
            arguments,
            is_wide,
            blocks,
            resident_blocks: None,
            outlined: outlined(nest.program()),
            functions: Functions::default(),
            is_passed: passed_constants(nest.program()),
            body: String::new(),
            depth: 1,
        };
        if is_wide {
            writer.line("const Index block = (Index)blockIdx.y * gridDim.x + blockIdx.x;");
            emit!(writer, "if (block >= {}) return;", writer.size("blocks", blocks));
        } else {
            writer.line("const Index block = blockIdx.x;");
        }
        writer
    }

    fn index_bytes(&self) -> usize {
        if self.is_wide { 8 } else { 4 }
    }

    /// An argument of type `Index`.
    pub fn size(&mut self, name: &str, value: usize) -> String {
        self.arguments.fixed("Index", name, self.index_bytes(), &[value as u64])
    }

    /// The live length of `axis`, if it is bounded, as a variable that this defines.
    pub fn live_length(&mut self, axis: usize) -> Option<String> {
        let bounds: Vec<_> =
            self.nest.bounds().iter().filter(|it| it.mode as usize == axis).collect();
        bounds.first()?;
        let (name, extent) =
            (format!("live{axis}"), self.size(&format!("extent{axis}"), self.nest.extents()[axis]));
        emit!(self, "Index {name} = {extent};");
        for bound in bounds {
            let (input, value) = (bound.input, format!("bound{}", bound.input));
            let offset =
                self.arguments.fixed("i64", &format!("offset{input}"), 8, &[bound.offset as u64]);
            emit!(self, "const i64 {value} = {};", self.load(input));
            emit!(
                self,
                "if ({value} >= 0 && {value} < (i64){name} - {offset}) {name} = max({value} + {offset}, (i64)0);"
            );
        }
        Some(name)
    }

    /// As many of the packs of `axes` as can have a live point, if the outermost is bounded; else all.
    pub fn live_packs(&mut self, name: &str, axes: &[usize], lanes: Lanes) -> String {
        let all = self.size(name, lanes.packs(self.nest, axes));
        let Some((live, (&axis, inner))) =
            axes.first().and_then(|&it| self.live_length(it)).zip(axes.split_first())
        else {
            return all;
        };
        let (width, name) = (lanes.width, format!("live_{name}"));
        let packs = if lanes.cut == Cut::Flat {
            let points =
                self.size("inner_points", self.nest.kept_size() / self.nest.extents()[axis]);
            format!("({live} * {points} + {}) / {width}", width - 1)
        } else {
            // A short head may push the last live point into one pack more.
            let (width, packs) = (
                lanes.width_along(axis),
                self.size(&format!("{name}_each"), lanes.packs(self.nest, inner)),
            );
            format!("({live} + {}) / {width} * {packs}", 2 * (width - 1))
        };
        emit!(self, "const Index {name} = min({packs}, {all});");
        name
    }

    /// An argument by which `peel` divides.
    pub fn divisor(&mut self, name: &str, value: usize) -> String {
        let bytes = self.index_bytes();
        let (multiplier, shift) = reciprocal(value as u64, 8 * bytes as u32);
        self.arguments.fixed("Divisor", name, bytes, &[value as u64, multiplier, shift.into()])
    }

    /// Defines the indices of `axes`, outermost first, from their joint row-major index `flat`.
    /// The axis of `lanes` counts packs in `flat`, and `count` says how many lanes exist. A flat
    /// pack gets only the point `first`, from which [`Self::for_each_lane`] defines the indices.
    pub fn split(&mut self, flat: &str, axes: &[usize], lanes: Lanes) {
        let Lanes { width, cut, .. } = lanes;
        if cut == Cut::Flat {
            let points = self.size("points", self.nest.kept_size());
            emit!(self, "const Index first = {flat} * {width};");
            return emit!(self, "const int count = min({points} - first, (Index){width});");
        }
        let Some((&outermost, inner)) = axes.split_first() else { return };
        let rest = format!("rest{outermost}");
        let name =
            |axis| format!("{}{axis}", if lanes.width_along(axis) > 1 { "pack" } else { "i" });
        emit!(self, "Index {rest} = {flat};");
        for &axis in inner.iter().rev() {
            let divisor = format!("packs{axis}_of_{}", lanes.width_along(axis));
            let divisor = self.divisor(&divisor, lanes.packs_along(self.nest, axis));
            emit!(self, "{INDEX} {} = peel({rest}, {divisor});", name(axis));
        }
        emit!(self, "{INDEX} {} = {rest};", name(outermost));
        if width > 1 && axes.contains(&lanes.axis) {
            self.place_pack(lanes);
        }
    }

    /// Defines the index of a pack's first lane and its `count`, given all other indices.
    fn place_pack(&mut self, Lanes { axis, width, cut }: Lanes) {
        let start = format!("pack{axis} * {width}");
        if cut == Cut::Exact {
            return emit!(self, "{INDEX} i{axis} = {start}; const int count = {width};");
        }
        let length = self.size(&format!("length{axis}"), self.nest.extents()[axis]);
        if let Cut::AlignedTo(tensor) = cut {
            let (name, access) = self.tensor(tensor);
            let mut strides = access.strides.to_vec();
            strides[axis] = 0;
            emit!(self, "const Index shift = ({}) % {width};", self.offset(&name, &strides));
            emit!(self, "{INDEX} i{axis} = max({start}, shift) - shift;");
            emit!(self, "const int count = min({start} + {width} - shift, {length}) - i{axis};");
        } else {
            emit!(self, "{INDEX} i{axis} = {start};");
            emit!(self, "const int count = min({length} - i{axis}, (Index){width});");
        }
    }

    /// Appends a loop over a pack's lanes. A missing lane of a flat pack repeats the first, so
    /// that its loads need no branch.
    pub fn for_each_lane(&mut self, lanes: Lanes, body: impl FnOnce(&mut Self)) {
        self.unrolled("lane", lanes.width, |writer| {
            if lanes.cut == Cut::Flat {
                let axes: Vec<usize> = (0..writer.nest.extents().len()).collect();
                writer.split("first + (lane < count ? lane : 0)", &axes, Lanes::SINGLE);
            }
            body(writer);
        });
    }

    /// The step of the tensor called `name` along `axis`. Only 0 and 1 enter the source.
    pub fn stride(&mut self, name: &str, strides: &[isize], axis: usize) -> String {
        match strides[axis] {
            stride @ (0 | 1) => stride.to_string(),
            stride => self.size(&format!("{name}_stride{axis}"), stride as usize),
        }
    }

    /// The offset of the current point, as an `Index`.
    pub fn offset(&mut self, name: &str, strides: &[isize]) -> String {
        let terms: Vec<String> = (0..strides.len())
            .filter(|&axis| strides[axis] != 0)
            .map(|axis| match strides[axis] {
                1 => format!("i{axis}"),
                _ => format!("i{axis} * {}", self.stride(name, strides, axis)),
            })
            .collect();
        if terms.is_empty() { "0".into() } else { terms.join(" + ") }
    }

    /// The name and the access of one of the nest's [`tensors`].
    pub fn tensor(&self, tensor: usize) -> (String, &'a Access) {
        match tensor.checked_sub(self.nest.inputs().len()) {
            None => (format!("input{tensor}"), &self.nest.inputs()[tensor]),
            Some(output) => (format!("output{output}"), &self.nest.outputs()[output]),
        }
    }

    /// The argument that points to a tensor.
    pub fn pointer(&mut self, tensor: usize) -> String {
        let (name, access) = self.tensor(tensor);
        let (qualifier, binding) = match tensor.checked_sub(self.nest.inputs().len()) {
            None => ("const ", Binding::Input(tensor)),
            Some(output) => ("", Binding::Output(output)),
        };
        let kind = format!("{qualifier}{}*", element_type(access.dtype()));
        self.arguments.bound(&kind, &name, binding)
    }

    /// The address of a tensor's element at the current point.
    pub fn address(&mut self, tensor: usize) -> String {
        let (name, access) = self.tensor(tensor);
        format!("({} + (Offset)({}))", self.pointer(tensor), self.offset(&name, &access.strides))
    }

    /// Ends the kernel. Its grid repeats `parts` times along z.
    pub fn finish(self, why: String, threads: usize, parts: usize) -> Result<Kernel> {
        let unsupported = |message| Err(Error::new(ErrorKind::Unsupported, message));
        let grid_y = self.blocks.div_ceil(MAX_GRID_X);
        if grid_y > MAX_GRID_Y {
            return unsupported(format!("{} blocks are more than a grid holds", self.blocks));
        }
        let (definition, arguments) = self.arguments.finish();
        if arguments.size() > MAX_PARAMETER_BYTES {
            return unsupported(format!(
                "{} tensors and their strides need {} bytes of kernel arguments, \
                 and a GPU takes {MAX_PARAMETER_BYTES}: use fewer tensors in one operation",
                self.nest.inputs().len() + self.nest.outputs().len(),
                arguments.size()
            ));
        }
        let functions = self.functions.source;
        let resident = self.resident_blocks.map(|blocks| format!(", {blocks}")).unwrap_or_default();
        let kernel = format!(
            "{functions}{definition}\nextern \"C\" __global__ void \
             __launch_bounds__(THREADS{resident}) {}(const Arguments a) {{\n{}}}\n",
            Kernel::ENTRY,
            self.body
        );
        let index = if self.is_wide { "long long" } else { "int" };
        let source = format!(
            "typedef unsigned {index} Index;\ntypedef {index} Offset;\n\
             constexpr unsigned THREADS = {threads};\n{}\n{kernel}",
            prelude::needed_by(&kernel)
        );
        let grid = [self.blocks.div_ceil(grid_y), grid_y, parts].map(|size| size as u32);
        Ok(Kernel { why, source: source.into(), grid, threads: threads as u32, arguments })
    }
}

/// The multiplier and shift with which `(high(n * multiplier) + n) >> shift` is `n / divisor`, for
/// every `n` of `bits` bits whose top bit is clear (Granlund and Montgomery, "Division by invariant
/// integers using multiplication", 1994).
fn reciprocal(divisor: u64, bits: u32) -> (u64, u32) {
    let divisor = u128::from(divisor);
    let power = divisor.next_power_of_two();
    ((((power - divisor) << bits) / divisor + 1) as u64, power.ilog2())
}

#[cfg(test)]
mod tests {
    use super::reciprocal;

    #[test]
    fn reciprocals_divide_exactly_at_the_ends_of_the_range() {
        for bits in [32, 64] {
            let top = (1u64 << (bits - 1)) - 1;
            for divisor in [1, 2, 3, 7, 641, 65_535, 65_537, top / 2, top / 2 + 2, top - 1, top] {
                let (multiplier, shift) = reciprocal(divisor, bits);
                let last = top / divisor * divisor;
                for n in [0, 1, divisor - 1, divisor, last - 1, last, top] {
                    let high = ((u128::from(n) * u128::from(multiplier)) >> bits) as u64;
                    assert_eq!((high + n) >> shift, n / divisor, "{n} / {divisor}");
                }
            }
        }
    }
}
