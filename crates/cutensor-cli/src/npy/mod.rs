//! Tensors in `.npy` files.

mod header;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use cutensor::{DType, Device, Tensor, TensorDescriptor};
use memmap2::{Mmap, MmapOptions};
use npyz::{Endianness, WriterBuilder};

use crate::bytes::{CHUNK_BYTES, byte_length, filled};
use crate::destination::{Destination, Sink};
use crate::failure::{Failure, Outcome};
use header::Header;

/// A network may have more small operands than a process may have mappings.
const LEAST_MAPPED_BYTES: usize = 4 << 20;

/// A file whose header has been read.
pub struct NpyInput {
    path: PathBuf,
    header: Header,
    /// A regular file is opened again to be loaded, since a network may have more operands than a
    /// process may have open files.
    pipe: Option<File>,
    /// Of a regular file.
    data_start: Option<u64>,
}

impl NpyInput {
    pub fn open(path: &Path) -> Outcome<Self> {
        let (header, mut file, is_regular) =
            open(path).map_err(|failure| failure.of(path.display()))?;
        let data_start = file.stream_position().ok().filter(|_| is_regular);
        Ok(Self { path: path.into(), header, pipe: (!is_regular).then_some(file), data_start })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Row-major or column-major, as the file is.
    pub fn descriptor(&self) -> &TensorDescriptor {
        &self.header.descriptor
    }

    /// Whether the file is large, and has its data as a plan reads it.
    pub fn is_worth_mapping(&self) -> bool {
        let is_aligned = |start: u64| start.is_multiple_of(self.descriptor().dtype().size() as u64);
        self.data_start.is_some_and(is_aligned)
            && !self.header.is_byte_swapped
            && byte_length(self.descriptor()) >= LEAST_MAPPED_BYTES
    }

    /// The data of a file that [is worth mapping](Self::is_worth_mapping). Only what is touched is read.
    #[allow(unsafe_code)]
    pub fn map(&self) -> Outcome<Mmap> {
        let mut options = MmapOptions::new();
        options.offset(self.data_start.unwrap_or(0)).len(byte_length(self.descriptor()));
        // SAFETY: the manual asks that inputs stay as they are during a run. The command itself replaces a
        // file only by renaming, and every bit pattern is a value to a plan.
        let map = self.reopen().and_then(|file| unsafe { options.map(&file) }.map_err(unreadable));
        map.map_err(|failure| failure.of(self.path.display()))
    }

    fn reopen(&self) -> Outcome<File> {
        match open(&self.path)? {
            (header, file, _) if header == self.header => Ok(file),
            _ => Err(Failure::input("the file has changed since the run began")),
        }
    }

    /// The data in the file's order, as a row-major tensor of `extents`.
    pub fn load(mut self, device: &Device, extents: &[usize]) -> Outcome<Tensor> {
        self.read_data(device, extents).map_err(|failure| failure.of(self.path.display()))
    }

    fn read_data(&mut self, device: &Device, extents: &[usize]) -> Outcome<Tensor> {
        let mut file = self.pipe.take().map_or_else(|| self.reopen(), Ok)?;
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
