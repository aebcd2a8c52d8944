//! One execution of a job.
//!
//! The [arguments] are checked, and the ranks compare [digests] of them. Each rank [runs its share](share),
//! with host operands [staged](staging) on its GPU, into [sums] of its own. The ranks [exchange] those. Only
//! when all have come so far does each write its [output].

mod arguments;
mod digests;
mod exchange;
mod output;
mod packing;
mod share;
mod staging;
pub(crate) mod sums;

use cutensor::{Input, Result, Scalar, TensorViewMut};
use xxhash_rust::xxh3::xxh3_64;

use crate::Job;
use crate::checkpoint::{Folder, Journal};
use crate::protocol::Call;
use arguments::Arguments;
use output::Writer;
use sums::Sums;

/// What an execution has to tell, the same on every rank.
#[derive(Clone, Debug)]
pub struct Completion {
    slices_resumed: usize,
    notes: Vec<String>,
}

impl Completion {
    /// How many slices came from the checkpoint.
    pub fn slices_resumed(&self) -> usize {
        self.slices_resumed
    }

    /// Warnings, such as that a damaged part of the checkpoint was computed again.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    fn merged(self, call: &mut Call<'_>) -> Result<Self> {
        let (slices_resumed, notes) =
            call.all_reduce((self.slices_resumed, self.notes), |all| {
                let (counts, notes): (Vec<usize>, Vec<Vec<String>>) = all.into_iter().unzip();
                Ok((counts.into_iter().sum(), notes.concat()))
            })?;
        Ok(Self { slices_resumed, notes })
    }
}

impl Job<'_> {
    /// Runs this rank's share, and adds the ranks' sums. Collective.
    ///
    /// The arguments are those of [`Plan::execute`](cutensor::Plan::execute), except that:
    ///
    /// - Each tensor is whole or is [its window](Self::input_windows), with any strides.
    /// - Each may be in host memory, even if the device is a GPU. An addend is where the output is.
    /// - A rank with no `output` gets no result, and its addend is not read. One that gives
    ///   [its window](Self::output_window) gets the finished result there, and one that gives the whole
    ///   output gets it all.
    ///
    /// It returns when the output is written. Meanwhile the rank holds its part of the sum in host memory.
    ///
    /// # Errors
    /// If any rank fails; if ranks have different scalars or operands; or if the checkpoint is of other
    /// operands, or cannot be saved. No rank's output is then changed, unless a GPU fails in writing it.
    pub fn execute(
        &self,
        inputs: &[Input<'_>],
        output: Option<TensorViewMut<'_>>,
        scalars: &[Scalar],
    ) -> Result<Completion> {
        let identity = format!("{:?}{:?}", self.problem.description(), self.slicing);
        let name = format!("executing job {:08x}", xxh3_64(identity.as_bytes()) as u32);
        let (writer, completion) = self.group.call(&name, |call| {
            let arguments = Arguments::check(self, inputs, output, scalars)?;
            let agreed = digests::agree(call, self, &arguments)?;
            let mut journal = match &self.options.checkpoint {
                Some(path) => Some(Journal::open(Folder::new(path), agreed.checkpoint, self)?),
                None => None,
            };
            let (share, wanted) =
                (self.grid.bytes(&self.share()), self.grid.bytes(&arguments.wanted));
            let mut sums = Sums::new(self.problem.arithmetic(), &share, &wanted)?;
            let completion =
                share::run(call, self, &arguments.factors, &mut sums, journal.as_mut())?;
            let held: Vec<_> =
                (0..call.size).map(|it| self.grid.bytes(&self.share_of(it))).collect();
            let wanted: Vec<_> = agreed.wanted.iter().map(|it| self.grid.bytes(it)).collect();
            exchange::complete(call, &mut sums, &held, &wanted, exchange::chunk_bytes(call.size))?;
            let completion = completion.merged(call)?;
            Ok((Writer::prepare(self, arguments, sums)?, completion))
        })?;
        self.group.call("writing the output", |_| writer.map_or(Ok(()), Writer::write))?;
        Ok(completion)
    }
}
