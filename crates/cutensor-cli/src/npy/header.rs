//! What a `.npy` file says of its array, or why it is not one.

use std::io::Read;

use cutensor::{DType, TensorDescriptor};
use npyz::{Endianness, NpyHeader, Order};

use super::{type_code, unreadable};
use crate::failure::{Failure, Outcome};

const MAGIC: &[u8] = b"\x93NUMPY";

/// The magic, the version and the longest form of the text's length.
const PREFIX_BYTES: usize = 12;

#[derive(Debug, PartialEq)]
pub struct Header {
    /// Row-major or column-major, as the file is.
    pub descriptor: TensorDescriptor,
    pub is_byte_swapped: bool,
}

impl Header {
    /// Leaves `file` at the first byte of the data.
    pub fn read(file: &mut impl Read) -> Outcome<Self> {
        let header = NpyHeader::from_reader(plain_header(file)?.as_slice()).map_err(|error| {
            // Further lines repeat the header, which may be any bytes.
            malformed(error.to_string().lines().next().unwrap_or_default())
        })?;
        let npyz::DType::Plain(element) = header.dtype() else { return Err(records()) };
        let kind = element.type_char().to_str();
        let code = format!("{kind}{}", element.size_field());
        let is_match = |&dtype: &DType| type_code(dtype).as_ref() == Some(&code);
        let Some(dtype) = DType::ALL.iter().copied().find(is_match) else {
            let contents = match kind {
                "U" | "S" | "a" => "strings",
                "O" => "Python objects",
                "M" | "m" => "dates or durations",
                "V" => "raw bytes",
                _ => "numbers of another width",
            };
            return Err(Failure::input(format!(
                "it holds {contents}: '{element}' is not a number or bool of a supported size"
            )));
        };
        let extents: Vec<usize> =
            header.shape().iter().map(|&extent| extent.try_into().unwrap_or(usize::MAX)).collect();
        let descriptor = match header.order() {
            Order::C => TensorDescriptor::contiguous(&extents, dtype),
            Order::Fortran => TensorDescriptor::column_major(&extents, dtype),
        }?;
        let is_byte_swapped =
            ![Endianness::of_machine(), Endianness::Irrelevant].contains(&element.endianness());
        Ok(Self { descriptor, is_byte_swapped })
    }
}

/// The bytes of a header that is safe to parse. The parser allocates whatever length a file claims,
/// and takes time exponential in the nesting of brackets, of which a numeric array has none.
fn plain_header(file: &mut impl Read) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut read = |count: usize, bytes: &mut Vec<u8>| {
        file.take(count as u64).read_to_end(bytes).map_err(unreadable)
    };
    let cut_short = || Failure::input("the file ends within its .npy header");
    read(PREFIX_BYTES, &mut bytes)?;
    if bytes.is_empty() {
        return Err(Failure::input("the file is empty"));
    }
    if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
        return Err(Failure::input(format!("not a .npy file: {}", other_format(&bytes))));
    }
    let (text_start, length) = match bytes[..] {
        [_, _, _, _, _, _, 1, _, low, high, _, _] => (10, [low, high]),
        [_, _, _, _, _, _, _, _, low, high, 0, 0] => (12, [low, high]),
        _ if bytes.len() < PREFIX_BYTES => return Err(cut_short()),
        _ => return Err(malformed("it claims to be longer than 64 KiB")),
    };
    let rest = (text_start + usize::from(u16::from_le_bytes(length))).saturating_sub(PREFIX_BYTES);
    if read(rest, &mut bytes)? < rest {
        return Err(cut_short());
    }
    let text = &bytes[text_start..];
    // The dictionary, the shape, and the unit of a date.
    match text.iter().filter(|byte| b"{([".contains(byte)).count() {
        ..=3 => Ok(bytes),
        _ if text.windows(2).any(|pair| pair == b"[(") => Err(records()),
        _ => Err(malformed("it has too many brackets")),
    }
}

fn other_format(start: &[u8]) -> &'static str {
    let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    match start {
        [b'P', b'K', 3 | 5, ..] => "it is a zip archive, as .npz files are; unzip it first",
        [0x1f, 0x8b, ..] => "it is compressed with gzip",
        [0x80, 2..=5, ..] => "it is a Python pickle; write the array with numpy.save",
        _ if start.iter().all(is_text) => "it is text; write the array with numpy.save",
        _ => "its first bytes are not those that numpy.save writes",
    }
}

fn records() -> Failure {
    Failure::input("it holds records, and a record is not a number or bool")
}

fn malformed(reason: &str) -> Failure {
    Failure::input(format!("not a .npy file: its header is malformed: {reason}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_header_is_read_or_refused_in_one_line() {
        let pieces =
            "0 9 - + , ' \\ \\777 ( ) [ { : e999 j L U O M8[ns] 99999999999999999999 \n \0";
        let pieces: Vec<_> = pieces.split(' ').collect();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..3000 {
            let mut text = "{'descr':'<f4','fortran_order':False,'shape':(2,3,40)}\n".to_owned();
            for _ in 0..rng.usize(1..3) {
                let start = rng.usize(..text.len());
                text.replace_range(
                    start..start + rng.usize(..2),
                    pieces[rng.usize(..pieces.len())],
                );
            }
            let length = (text.len() as u16).to_le_bytes();
            let mut bytes = [MAGIC, &[1, 0], &length, text.as_bytes()].concat();
            match rng.u8(..8) {
                0 => bytes[rng.usize(..PREFIX_BYTES)] = rng.u8(..),
                1 => bytes.truncate(rng.usize(..20)),
                _ => {}
            }
            match Header::read(&mut bytes.as_slice()) {
                Ok(_) => accepted += 1,
                Err(failure) => assert_eq!(failure.to_string().lines().count(), 1, "{text}"),
            }
        }
        assert!(accepted > 20, "{accepted}");
    }
}
