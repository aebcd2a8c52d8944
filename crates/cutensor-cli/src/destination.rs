//! Where a result goes: a file that is replaced whole or not at all, or a stream.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::failure::{Failure, Outcome};

const STANDARD_OUTPUT: [&str; 4] = ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];

/// File systems allow 255 bytes, and the replacement briefly has a name that is 8 longer.
const LONGEST_NAME: usize = 247;

/// An output as the user named it, checked but not yet opened.
#[derive(Clone)]
pub struct Destination {
    name: PathBuf,
    kind: Kind,
}

#[derive(Clone, PartialEq)]
enum Kind {
    /// A regular file, present or not, under a path that has no links.
    File(PathBuf),
    /// A pipe or a device, which renaming would replace instead of writing to.
    Stream,
    StandardOutput,
}

impl Destination {
    pub fn new(name: &Path) -> Outcome<Self> {
        let kind = classify(name).map_err(|error| Failure::input(cannot_write(name, error)))?;
        Ok(Self { name: name.into(), kind })
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    pub fn is_standard_output(&self) -> bool {
        self.kind == Kind::StandardOutput
    }

    /// Whether writing one would undo the other.
    pub fn collides_with(&self, other: &Self) -> bool {
        matches!(self.kind, Kind::File(_)) && self.kind == other.kind
    }

    pub fn open(&self) -> Outcome<Sink> {
        let refuse = |reason: String| Failure::input(cannot_write(&self.name, reason));
        let target = match &self.kind {
            Kind::File(path) => Target::File(AtomicWriteFile::open(path).map_err(|error| {
                let folder = path.parent().unwrap_or(path).display();
                refuse(format!("no file can be created in {folder}: {error}"))
            })?),
            Kind::Stream => {
                let stream = File::options().write(true).open(&self.name);
                Target::Stream(Box::new(stream.map_err(|error| refuse(error.to_string()))?))
            }
            Kind::StandardOutput => Target::Stream(Box::new(io::stdout())),
        };
        Ok(Sink { name: self.name.clone(), target })
    }
}

fn classify(name: &Path) -> io::Result<Kind> {
    let refuse = |reason: &str| Err(io::Error::other(reason));
    if STANDARD_OUTPUT.iter().any(|alias| name == Path::new(alias)) {
        return match io::stdout().is_terminal() {
            true => refuse("standard output is a terminal, and .npy is not text"),
            false => Ok(Kind::StandardOutput),
        };
    }
    let folder = || refuse("it is a folder, not a regular file");
    match fs::metadata(name) {
        _ if name.to_string_lossy().ends_with(std::path::is_separator) => return folder(),
        Ok(found) if found.is_dir() => return folder(),
        Ok(found) if !found.is_file() => return Ok(Kind::Stream),
        // Renaming would ignore the protection.
        Ok(found) if found.permissions().readonly() => return refuse("the file is read-only"),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    // The last link may point to a file that is yet to be made. A loop has been refused above.
    let mut path = std::path::absolute(name)?;
    while let Ok(target) = fs::read_link(&path) {
        path.set_file_name(target);
    }
    match path.parent().zip(path.file_name()) {
        Some((_, file)) if file.len() > LONGEST_NAME => refuse("its name is too long"),
        Some((parent, file)) => Ok(Kind::File(fs::canonicalize(parent)?.join(file))),
        None => folder(),
    }
}

/// An open output. A file changes only when this is committed, and otherwise no trace is left.
pub struct Sink {
    name: PathBuf,
    target: Target,
}

enum Target {
    File(AtomicWriteFile),
    Stream(Box<dyn Write>),
}

impl Sink {
    pub fn write(&mut self, bytes: &[u8]) -> Outcome {
        let outcome = match &mut self.target {
            Target::File(file) => file.write_all(bytes),
            Target::Stream(stream) => stream.write_all(bytes),
        };
        check(&self.name, outcome)
    }

    /// Some file systems report that they are full only now.
    pub fn flush(&mut self) -> Outcome {
        let outcome = match &mut self.target {
            Target::File(file) => file.sync_all(),
            Target::Stream(stream) => stream.flush(),
        };
        check(&self.name, outcome)
    }

    pub fn commit(self) -> Outcome {
        match self.target {
            Target::File(file) => check(&self.name, file.commit()),
            Target::Stream(_) => Ok(()),
        }
    }
}

fn check(name: &Path, outcome: io::Result<()>) -> Outcome {
    crate::unless_reader_left(outcome).map_err(|error| Failure::other(cannot_write(name, error)))
}

fn cannot_write(name: &Path, reason: impl std::fmt::Display) -> String {
    format!("cannot write {}: {reason}", name.display())
}
