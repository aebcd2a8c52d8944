//! Saved progress.
//!
//! A checkpoint is a folder. Its [manifest] says which job it is of, and is written once. Each [part] holds
//! the sums of a range of slices, and is written by whichever rank ran them, as its [journal] decides. Every
//! file is replaced atomically and checks itself, so ranks need not agree on a moment to save.

mod journal;
mod manifest;
mod part;

use std::fs;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use cutensor::{Error, ErrorKind, Result};

use crate::grid::Grid;
pub(crate) use journal::Journal;
pub(crate) use manifest::Slicing;

const PART_PREFIX: &str = "slices-";

#[derive(Clone, Copy)]
pub(crate) struct Folder<'a>(&'a Path);

impl<'a> Folder<'a> {
    pub(crate) fn new(path: &'a Path) -> Self {
        Self(path)
    }

    /// The ranges that the parts claim to hold, ascending and disjoint.
    pub(crate) fn saved_ranges(self, grid: &Grid) -> Result<Vec<Range<usize>>> {
        let Some(identity) = self.identity()? else { return Ok(vec![]) };
        let (mut ranges, mut end) = (vec![], 0);
        for start in self.part_starts(&(0..grid.count))? {
            let part = part::Part::open(&self.part_path(start), identity, start, grid);
            if let Some(part) = part.ok().filter(|_| start >= end) {
                end = part.slices.end;
                ranges.push(part.slices);
            }
        }
        Ok(ranges)
    }

    /// The first slices of the parts that start `within` a range, ascending.
    fn part_starts(self, within: &Range<usize>) -> Result<Vec<usize>> {
        let start = |name: &str| {
            let start: usize = name.strip_prefix(PART_PREFIX)?.parse().ok()?;
            (within.contains(&start) && name == part_name(start)).then_some(start)
        };
        let mut starts: Vec<_> = self.names()?.iter().filter_map(|name| start(name)).collect();
        starts.sort_unstable();
        Ok(starts)
    }

    /// A kill just before a save's renaming leaves `.slices-START.RANDOM`.
    fn remove_temporaries(self, within: &Range<usize>) -> Result<()> {
        let start = |name: &str| {
            name.strip_prefix('.')?.strip_prefix(PART_PREFIX)?.split_once('.')?.0.parse().ok()
        };
        for name in
            self.names()?.iter().filter(|it| start(it).is_some_and(|it| within.contains(&it)))
        {
            // One that stays only takes room.
            let _ = fs::remove_file(self.0.join(name));
        }
        Ok(())
    }

    fn names(self) -> Result<Vec<String>> {
        let name =
            |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
        let names = fs::read_dir(self.0).and_then(|entries| entries.map(name).collect());
        names.map_err(|error| self.failure("read", error))
    }

    fn part_path(self, start: usize) -> PathBuf {
        self.0.join(part_name(start))
    }

    fn create(self) -> Result<()> {
        fs::create_dir_all(self.0).map_err(|error| self.failure("create", error))
    }

    fn failure(self, verb: &str, error: io::Error) -> Error {
        let message = format!("cannot {verb} the checkpoint in {}: {error}", self.0.display());
        Error::new(ErrorKind::Io, message)
    }
}

fn part_name(start: usize) -> String {
    format!("{PART_PREFIX}{start}")
}

/// Opening a pipe would wait forever.
fn open_regular(path: &Path) -> io::Result<fs::File> {
    match fs::metadata(path)?.is_file() {
        true => fs::File::open(path),
        false => Err(io::Error::other(format!("{} is not a regular file", path.display()))),
    }
}
