//! `slices-START`: the sums of one range of slices.
//!
//! Six 64-bit words come first: a mark, the checkpoint's identity, the range's start and end, the XXH3 hash
//! of the sums, and that of these five. The sums follow, for each cell that the range adds to. All is in the
//! host's byte order, so a host of the other order finds no mark.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use atomic_write_file::AtomicWriteFile;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::execution::sums::Sums;
use crate::grid::Grid;

const MARK: u64 = u64::from_le_bytes(*b"ctslice1");
const HEADER_WORDS: usize = 6;
const HEADER_BYTES: usize = 8 * HEADER_WORDS;

/// A multiple of every element's size.
const CHUNK_BYTES: usize = 1 << 20;

/// An open file with a sound header.
pub(super) struct Part {
    pub(super) slices: Range<usize>,
    bytes: Range<usize>,
    hash: u64,
    file: File,
}

fn header(identity: u64, slices: &Range<usize>, hash: u64) -> Vec<u8> {
    let words = [MARK, identity, slices.start as u64, slices.end as u64, hash];
    let mut header: Vec<_> = words.into_iter().flat_map(u64::to_ne_bytes).collect();
    header.extend(xxh3_64(&header).to_ne_bytes());
    header
}

pub(super) fn write(
    path: &Path,
    identity: u64,
    slices: &Range<usize>,
    sums: &[u8],
) -> io::Result<()> {
    let mut file = AtomicWriteFile::open(path)?;
    file.write_all(&header(identity, slices, xxh3_64(sums)))?;
    file.write_all(sums)?;
    file.commit()
}

impl Part {
    pub(super) fn open(path: &Path, identity: u64, start: usize, grid: &Grid) -> io::Result<Self> {
        let (mut file, mut found) = (super::open_regular(path)?, [0; HEADER_BYTES]);
        let length = file.metadata()?.len();
        if length < HEADER_BYTES as u64 {
            return Err(io::Error::other("it is cut short"));
        }
        file.read_exact(&mut found)?;
        let word = |index: usize| u64::from_ne_bytes(found.as_chunks().0[index]);
        let (slices, hash) = (start..usize::try_from(word(3)).unwrap_or(0), word(4));
        if header(identity, &slices, hash) != found || slices.is_empty() || slices.end > grid.count
        {
            return Err(io::Error::other("its header is damaged, or is of another job"));
        }
        let bytes = grid.bytes(&slices);
        if length != (HEADER_BYTES + bytes.len()) as u64 {
            return Err(io::Error::other("it has the wrong length"));
        }
        Ok(Self { slices, bytes, hash, file })
    }

    pub(super) fn verify(&mut self) -> io::Result<()> {
        self.read(0, |_, _| ())
    }

    /// Adds to the first `begun` bytes of its cells, which have earlier terms, and replaces the rest.
    pub(super) fn load(&mut self, sums: &mut Sums, begun: usize) -> io::Result<()> {
        let first_new = self.bytes.start + begun;
        self.read(begun, |start, chunk| match start < first_new {
            true => sums.add(start, chunk),
            false => sums.get_mut(start..start + chunk.len()).copy_from_slice(chunk),
        })
    }

    /// Gives `take` each chunk with its place among the sums. None straddles the offset `split`.
    fn read(&mut self, split: usize, mut take: impl FnMut(usize, &[u8])) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(HEADER_BYTES as u64))?;
        let (mut buffer, mut hasher) = (vec![0; self.bytes.len().min(CHUNK_BYTES)], Xxh3::new());
        let Range { start, end } = self.bytes;
        for stretch in [start..start + split, start + split..end] {
            for start in stretch.clone().step_by(CHUNK_BYTES) {
                let chunk = &mut buffer[..CHUNK_BYTES.min(stretch.end - start)];
                self.file.read_exact(chunk)?;
                hasher.update(chunk);
                take(start, chunk);
            }
        }
        if hasher.digest() == self.hash {
            Ok(())
        } else {
            Err(io::Error::other("its checksum is wrong"))
        }
    }
}
