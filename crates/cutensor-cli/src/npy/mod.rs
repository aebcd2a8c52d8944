//! Tensors in `.npy` files.

mod header;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use cutensor::{DType, Device, Tensor, TensorDescriptor};
use npyz::{Endianness, WriterBuilder};

use crate::bytes::{CHUNK_BYTES, byte_length, filled};
use crate::destination::{Destination, Sink};
use crate::failure::{Failure, Outcome};
use header::Header;

/// A file whose header has been read.
pub struct NpyInput {
    path: PathBuf,
    header: Header,
    /// A regular file is opened again to be loaded, since a network may have more operands than a
    /// process may have open files.
    pipe: Option<File>,
}

impl NpyInput {
    pub fn open(path: &Path) -> Outcome<Self> {
        let (header, file, is_regular) =
            open(path).map_err(|failure| failure.of(path.display()))?;
        Ok(Self { path: path.into(), header, pipe: (!is_regular).then_some(file) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Row-major or column-major, as the file is.
    pub fn descriptor(&self) -> &TensorDescriptor {
        &self.header.descriptor
    }

    /// The data in the file's order, as a row-major tensor of `extents`.
    pub fn load(mut self, device: &Device, extents: &[usize]) -> Outcome<Tensor> {
        self.read_data(device, extents).map_err(|failure| failure.of(self.path.display()))
    }

    fn read_data(&mut self, device: &Device, extents: &[usize]) -> Outcome<Tensor> {
        let mut file = match self.pipe.take() {
            Some(pipe) => pipe,
            None => match open(&self.path)? {
                (header, file, _) if header == self.header => file,
                _ => return Err(Failure::input("the file has changed since the run began")),
            },
        };
        let dtype = self.descriptor().dtype();
        filled(device, extents, dtype, |chunk| {
            file.read_exact(chunk).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => Failure::input("the data is cut short"),
                _ => unreadable(error),
            })?;
            if self.header.is_byte_swapped {
                chunk.chunks_exact_mut(dtype.real().size()).for_each(<[u8]>::reverse);
            }
            Ok(())
        })
    }
}

/// The header, the file at the start of its data, and whether it is a regular file.
fn open(path: &Path) -> Outcome<(Header, File, bool)> {
    let mut file = File::open(path).map_err(unreadable)?;
    let metadata = file.metadata().map_err(unreadable)?;
    let header = Header::read(&mut file)?;
    // A pipe has no length to check; it fails when it runs dry.
    if metadata.is_file() {
        let found = metadata.len().saturating_sub(file.stream_position().map_err(unreadable)?);
        let needed = byte_length(&header.descriptor) as u64;
        if found < needed {
            let (dtype, extents) = (header.descriptor.dtype(), header.descriptor.extents());
            return Err(Failure::input(format!(
                "the file is cut short: {dtype}{extents:?} needs {needed} bytes of data, but there are {found}"
            )));
        }
    }
    Ok((header, file, metadata.is_file()))
}

/// An open output, and the header of the array that it will get.
pub struct NpyOutput {
    sink: Sink,
    header: Vec<u8>,
}

impl NpyOutput {
    /// Fails now, before any work is done, if a row-major `result` could not be saved.
    pub fn create(destination: &Destination, result: &TensorDescriptor) -> Outcome<Self> {
        let refuse = |reason: String| {
            Failure::input(reason).of(format_args!("cannot write {}", destination.name().display()))
        };
        let dtype = result.dtype();
        let element = type_code(dtype).and_then(|code| {
            let order =
                if dtype.size() == 1 { Endianness::Irrelevant } else { Endianness::of_machine() };
            format!("{}{code}", order.to_str()).parse().ok()
        });
        let element = element.ok_or_else(|| refuse(format!(".npy has no {dtype} type")))?;
        let shape: Vec<u64> = result.extents().iter().map(|&extent| extent as u64).collect();
        let mut header = Vec::new();
        npyz::WriteOptions::new_header_only()
            .dtype(npyz::DType::Plain(element))
            .shape(&shape)
            .writer(&mut header)
            .write_header_only()
            .map_err(|error| refuse(error.to_string()))?;
        Ok(Self { sink: destination.open()?, header })
    }

    pub fn write(&mut self, tensor: &Tensor) -> Outcome {
        self.sink.write(&self.header)?;
        let length = byte_length(tensor.descriptor());
        let mut buffer = vec![0; length.min(CHUNK_BYTES)];
        for offset in (0..length).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..CHUNK_BYTES.min(length - offset)];
            tensor.read_bytes(offset, chunk)?;
            self.sink.write(chunk)?;
        }
        self.sink.flush()
    }

    pub fn commit(self) -> Outcome {
        self.sink.commit()
    }
}

/// NumPy's kind and size, such as `f4`. It has no bfloat16.
fn type_code(dtype: DType) -> Option<String> {
    let kind = match dtype {
        DType::BF16 => return None,
        DType::Bool => 'b',
        _ if dtype.is_complex() => 'c',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed_integer() => 'i',
        _ => 'u',
    };
    Some(format!("{kind}{}", dtype.size()))
}

fn unreadable(error: io::Error) -> Failure {
    Failure::input(format!("cannot read it: {error}"))
}
