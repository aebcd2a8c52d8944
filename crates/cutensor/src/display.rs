//! Tensors as text.

use std::fmt;

use bytemuck::pod_read_unaligned as read;

use crate::{Complex, DType, Result, Tensor, bf16, f16};

/// Beyond this many elements, only the ends of each axis are shown.
const MOST_ELEMENTS: usize = 1000;
const ENDS: usize = 3;

/// Nested brackets, as NumPy prints. A precision applies to each element. Of a large tensor only the
/// corners are read and shown.
///
/// ```
/// use cutensor::{Device, Tensor};
///
/// let matrix = Tensor::from_slice(&Device::auto(), &[2, 2], &[1f32, -2.5, 30., 4.])?;
/// assert_eq!(format!("{matrix:.1}"), "[[ 1.0, -2.5],\n [30.0,  4.0]]");
/// # Ok::<(), cutensor::Error>(())
/// ```
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.descriptor().element_count() == 0 {
            return write!(f, "[] of extents {:?}", self.extents());
        }
        let mut page = Page {
            tensor: self,
            shown: shown(self.extents()),
            precision: f.precision(),
            pieces: vec![],
        };
        if let Err(error) = page.add(0, 0) {
            return write!(f, "<unreadable {}: {error}>", self.descriptor());
        }
        let elements = page.pieces.iter().filter(|(_, is_element)| *is_element);
        let width = elements.map(|(text, _)| text.chars().count()).max().unwrap_or(0);
        page.pieces.iter().try_for_each(|(text, is_element)| {
            let padding = if *is_element { width - text.chars().count() } else { 0 };
            write!(f, "{}{text}", " ".repeat(padding))
        })
    }
}

/// For each axis, how many positions are shown at its start and at its end.
fn shown(extents: &[usize]) -> Vec<[usize; 2]> {
    let (is_large, mut count) = (extents.iter().product::<usize>() > MOST_ELEMENTS, 1);
    let mut ends = |&extent: &usize| {
        let ends = match extent {
            _ if !is_large => [extent, 0],
            // Many short axes would still be too much.
            _ if count * extent.min(2 * ENDS) > MOST_ELEMENTS => [1, 0],
            _ if extent > 2 * ENDS => [ENDS; 2],
            _ => [extent, 0],
        };
        count *= ends[0] + ends[1];
        ends
    };
    let mut all: Vec<_> = extents.iter().rev().map(&mut ends).collect();
    all.reverse();
    all
}

struct Page<'a> {
    tensor: &'a Tensor,
    shown: Vec<[usize; 2]>,
    precision: Option<usize>,
    /// Each with whether it is an element.
    pieces: Vec<(String, bool)>,
}

impl Page<'_> {
    /// Adds the axes from `axis` on, at this row-major position of the axes before.
    fn add(&mut self, axis: usize, position: usize) -> Result<()> {
        let (extents, dtype) = (self.tensor.extents(), self.tensor.dtype());
        let Some(&extent) = extents.get(axis) else {
            let mut bytes = vec![0; dtype.size()];
            self.tensor.read_bytes(position * dtype.size(), &mut bytes)?;
            self.pieces.push((element(&bytes, dtype, self.precision), true));
            return Ok(());
        };
        let separator = match extents.len() - axis {
            1 => ", ".to_owned(),
            inner => format!(",{}{}", "\n".repeat((inner - 1).min(2)), " ".repeat(axis + 1)),
        };
        let [first, last] = self.shown[axis];
        let gap = (first + last < extent).then_some(None);
        for index in (0..first).map(Some).chain(gap).chain((extent - last..extent).map(Some)) {
            self.pieces
                .push((if index == Some(0) { "[".into() } else { separator.clone() }, false));
            match index {
                Some(index) => self.add(axis + 1, position * extent + index)?,
                None => self.pieces.push(("...".into(), false)),
            }
        }
        self.pieces.push(("]".into(), false));
        Ok(())
    }
}

fn element(bytes: &[u8], dtype: DType, precision: Option<usize>) -> String {
    // `Debug` turns to an exponent where `Display` would print hundreds of digits.
    let float = |value: &dyn fmt::Debug| match precision {
        Some(digits) => format!("{value:.digits$?}"),
        None => format!("{value:?}"),
    };
    let complex =
        |re: String, im: String| format!("{re}{}{im}i", if im.starts_with('-') { "" } else { "+" });
    match dtype {
        DType::Bool => (bytes[0] != 0).to_string(),
        DType::F16 => float(&read::<f16>(bytes).to_f32()),
        DType::BF16 => float(&read::<bf16>(bytes).to_f32()),
        DType::F32 => float(&read::<f32>(bytes)),
        DType::F64 => float(&read::<f64>(bytes)),
        DType::ComplexF32 => {
            let Complex::<f32> { re, im } = read(bytes);
            complex(float(&re), float(&im))
        }
        DType::ComplexF64 => {
            let Complex::<f64> { re, im } = read(bytes);
            complex(float(&re), float(&im))
        }
        DType::I8 => read::<i8>(bytes).to_string(),
        DType::I16 => read::<i16>(bytes).to_string(),
        DType::I32 => read::<i32>(bytes).to_string(),
        DType::I64 => read::<i64>(bytes).to_string(),
        DType::U8 => bytes[0].to_string(),
        DType::U16 => read::<u16>(bytes).to_string(),
        DType::U32 => read::<u32>(bytes).to_string(),
        DType::U64 => read::<u64>(bytes).to_string(),
        _ => format!("{bytes:02x?}"),
    }
}
