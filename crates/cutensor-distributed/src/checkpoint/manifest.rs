//! `checkpoint.json`: the job that a checkpoint is of.

use std::io::{self, Read, Write};

use atomic_write_file::AtomicWriteFile;
use cutensor::{Error, Mode, Result};
use cutensor_core::division::Division;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Folder;
use crate::problem::difference;
use crate::{Job, invalid};

const NAME: &str = "checkpoint.json";
const FORMAT: &str = "cutensor checkpoint";
const VERSION: u64 = 1;

/// Several times what the largest network needs.
const MOST_BYTES: u64 = 64 << 20;

/// What fixes the numbering and the content of the slices.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Slicing {
    pub(crate) order: Vec<(usize, usize)>,
    pub(crate) cuts: Vec<(Mode, usize)>,
}

impl Slicing {
    pub(crate) fn of(division: &Division) -> Self {
        Self { order: division.order.clone(), cuts: division.summary.modes.clone() }
    }
}

#[derive(Deserialize, Serialize)]
struct Preamble {
    format: String,
    version: u64,
}

#[derive(Deserialize, Serialize)]
struct Manifest {
    #[serde(flatten)]
    preamble: Preamble,
    job: Description,
    checksum: String,
}

#[derive(Deserialize, Serialize)]
struct Description {
    operation: Vec<String>,
    /// In hexadecimal, since many readers of JSON round large integers.
    digests: Vec<String>,
    slicing: Slicing,
}

impl Description {
    /// It is also the identity that the parts carry.
    fn checksum(&self) -> u64 {
        xxh3_64(&serde_json::to_vec(self).expect("it has no map and no float"))
    }
}

impl Folder<'_> {
    /// The slicing of the checkpoint, if there is one yet. It has to be of this `operation`.
    pub(crate) fn stored_slicing(self, operation: &[String]) -> Result<Option<Slicing>> {
        let Some(stored) = self.read_manifest()? else { return Ok(None) };
        self.check_operation(&stored, operation)?;
        Ok(Some(stored.slicing))
    }

    pub(super) fn identity(self) -> Result<Option<u64>> {
        Ok(self.read_manifest()?.map(|stored| stored.checksum()))
    }

    /// Checks that the checkpoint is of `job` on factors with these `digests`, or starts one that is. Gives
    /// its identity.
    pub(crate) fn claim(self, job: &Job<'_>, digests: Vec<u64>) -> Result<u64> {
        let ours = Description {
            operation: job.problem.description(),
            digests: digests.into_iter().map(hexadecimal).collect(),
            slicing: job.slicing.clone(),
        };
        let identity = ours.checksum();
        let Some(stored) = self.read_manifest()? else {
            self.create()?;
            return self
                .write_manifest(ours)
                .map(|()| identity)
                .map_err(|it| self.failure("save", it));
        };
        self.check_operation(&stored, &ours.operation)?;
        if stored.slicing != ours.slicing {
            return Err(
                self.refusal("has been started with other slices since this job was planned")
            );
        }
        match (0..ours.digests.len()).find(|&it| stored.digests.get(it) != ours.digests.get(it)) {
            Some(input) => {
                Err(self.refusal(&format!("is of other inputs: input {input} had other data")))
            }
            None => Ok(stored.checksum()),
        }
    }

    fn check_operation(self, stored: &Description, operation: &[String]) -> Result<()> {
        match difference(operation, &stored.operation) {
            Some([ours, theirs]) => Err(self.refusal(&format!(
                "is of another operation: it has {theirs}, where this job has {ours}"
            ))),
            None => Ok(()),
        }
    }

    fn read_manifest(self) -> Result<Option<Description>> {
        let mut text = vec![];
        match super::open_regular(&self.0.join(NAME))
            .and_then(|it| it.take(MOST_BYTES + 1).read_to_end(&mut text))
        {
            // Windows reports a file in place of a folder as a path that is not found.
            Err(error) if error.kind() == io::ErrorKind::NotADirectory || self.0.is_file() => {
                return Err(invalid(format!(
                    "the checkpoint {} is not a folder",
                    self.0.display()
                )));
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            outcome => outcome.map_err(|error| self.failure("read", error))?,
        };
        let damaged =
            |why: &dyn std::fmt::Display| self.refusal(&format!("is damaged: {NAME}: {why}"));
        if text.len() as u64 > MOST_BYTES {
            return Err(damaged(&format_args!("it has more than {MOST_BYTES} bytes")));
        }
        let Preamble { format, version } =
            serde_json::from_slice(&text).map_err(|it| damaged(&it))?;
        if (format.as_str(), version) != (FORMAT, VERSION) {
            return Err(self.refusal(&format!(
                "has version {version} of the format {format:?}, and this release reads version {VERSION} of {FORMAT:?}"
            )));
        }
        let Manifest { job, checksum, .. } =
            serde_json::from_slice(&text).map_err(|it| damaged(&it))?;
        if checksum != hexadecimal(job.checksum()) {
            return Err(damaged(&"its checksum is wrong"));
        }
        Ok(Some(job))
    }

    fn write_manifest(self, job: Description) -> io::Result<()> {
        let preamble = Preamble { format: FORMAT.into(), version: VERSION };
        let manifest = Manifest { preamble, checksum: hexadecimal(job.checksum()), job };
        let mut file = AtomicWriteFile::open(self.0.join(NAME))?;
        file.write_all(&serde_json::to_vec(&manifest)?)?;
        file.commit()
    }

    fn refusal(self, reason: &str) -> Error {
        let folder = self.0.display();
        invalid(format!(
            "the checkpoint in {folder} {reason}. Name another folder, or remove this one"
        ))
    }
}

fn hexadecimal(hash: u64) -> String {
    format!("{hash:016x}")
}
