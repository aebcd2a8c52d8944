//! Factors in host memory, on their way to a GPU.
//!
//! A factor's window is copied there once if there is room. The others stream: while a slice runs on the
//! pieces in one [`Stage`], another thread fills the second with the next slice's.

use std::cmp::Reverse;
use std::ops::Range;

use cutensor::{Device, Result, Tensor, TensorView};
use cutensor_core::launch::WORKSPACE_ALIGNMENT;

use super::packing::Packer;
use crate::Job;
use crate::grid::{self, Grid, Held, Window};

/// A window of a factor, packed on a GPU.
pub(super) struct Staged {
    /// Flat, and long enough for any window that it will hold.
    buffer: Tensor,
    /// The factor's axes by falling stride. Keeping that order makes packing a plain copy.
    axes: Vec<usize>,
    window: Option<Window>,
}

impl Staged {
    pub(super) fn new(device: &Device, source: &TensorView<'_>, largest: &Window) -> Result<Self> {
        let layout = source.descriptor();
        let mut axes: Vec<_> = (0..layout.rank()).collect();
        axes.sort_by_key(|&axis| Reverse(layout.strides()[axis].unsigned_abs()));
        let buffer = Tensor::zeros(device, &[elements(largest)], layout.dtype())?;
        Ok(Self { buffer, axes, window: None })
    }

    pub(super) fn fill(
        &mut self,
        source: &Held<TensorView<'_>>,
        window: Window,
        packer: &mut Packer,
    ) -> Result<()> {
        if self.window.as_ref() == Some(&window) {
            return Ok(());
        }
        self.window = None;
        let (device, mut offset) = (self.buffer.device().clone(), 0);
        packer.pack(source.part(&window)?.permute(&self.axes)?, &device, &mut |bytes| {
            offset += bytes.len();
            self.buffer.write_bytes(offset - bytes.len(), bytes)
        })?;
        self.window = Some(window);
        Ok(())
    }

    pub(super) fn held(&self) -> Result<Held<TensorView<'_>>> {
        let held = self.window.clone().expect("it has been filled");
        let extents: Vec<_> = self.axes.iter().map(|&axis| held[axis].len()).collect();
        let mut inverse = vec![0; self.axes.len()];
        self.axes.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
        let packed = self.buffer.view().narrow(0, 0, elements(&held))?.reshape(&extents)?;
        Ok(Held { view: packed.permute(&inverse)?, held })
    }
}

/// The pieces of the streamed factors for one slice.
pub(super) struct Stage {
    /// By the factor's index.
    pub(super) pieces: Vec<(usize, Staged)>,
    packer: Packer,
}

impl Stage {
    pub(super) fn new(
        job: &Job<'_>,
        factors: &[Held<TensorView<'_>>],
        streamed: &[usize],
    ) -> Result<Self> {
        // A kernel waits for the stream of each buffer that it reads, so the stages cannot share one.
        let device =
            if streamed.is_empty() { job.device.clone() } else { on_new_stream(&job.device)? };
        let piece = |&index: &usize| {
            let largest = job.grid.window_of(&job.problem.factors()[index], &(0..1));
            Ok((index, Staged::new(&device, &factors[index].view, &largest)?))
        };
        Ok(Self {
            pieces: streamed.iter().map(piece).collect::<Result<_>>()?,
            packer: Packer::new()?,
        })
    }

    pub(super) fn fill(
        &mut self,
        grid: &Grid,
        operands: &[cutensor::OperandDescriptor],
        factors: &[Held<TensorView<'_>>],
        slice: usize,
    ) -> Result<()> {
        self.pieces.iter_mut().try_for_each(|(index, piece)| {
            let window = grid.window_of(&operands[*index], &(slice..slice + 1));
            piece.fill(&factors[*index], window, &mut self.packer)
        })
    }
}

/// The indices of the factors that the device cannot read: those to copy once, and those to stream.
pub(super) fn choose(job: &Job<'_>, factors: &[Held<TensorView<'_>>]) -> [Vec<usize>; 2] {
    let mut on_host: Vec<_> =
        (0..factors.len()).filter(|&index| !factors[index].view.is_on(&job.device)).collect();
    let Some(room) = job.staging_bytes else { return [on_host, vec![]] };
    let bytes = |index: usize, slices: &Range<usize>| {
        let factor = &job.problem.factors()[index];
        let bytes = elements(&job.grid.window_of(factor, slices)) * factor.tensor().dtype().size();
        bytes.max(WORKSPACE_ALIGNMENT) as i128
    };
    let streamed = |index: usize| 2 * bytes(index, &(0..1));
    let extra = |index: usize| bytes(index, &job.share()) - streamed(index);
    let mut spare = room as i128 - job.grid.cell_bytes(0).len() as i128;
    spare -= on_host.iter().map(|&index| streamed(index)).sum::<i128>();
    on_host.sort_by_cached_key(|&index| extra(index));
    let fits = |&&index: &&usize| {
        spare -= extra(index);
        spare >= 0 || extra(index) <= 0
    };
    let streamed = on_host.split_off(on_host.iter().take_while(fits).count());
    [on_host, streamed]
}

fn elements(window: &Window) -> usize {
    grid::lengths(window).into_iter().product()
}

#[cfg(feature = "cuda")]
fn on_new_stream(device: &Device) -> Result<Device> {
    use cutensor::{Error, ErrorKind, cudarc_0_19};
    let Some(stream) = cudarc_0_19::stream(device) else { return Ok(device.clone()) };
    let failed = |error| Error::new(ErrorKind::Device, format!("cuStreamCreate failed: {error}"));
    cudarc_0_19::device(&stream.context().new_stream().map_err(failed)?)
}

#[cfg(not(feature = "cuda"))]
fn on_new_stream(device: &Device) -> Result<Device> {
    Ok(device.clone())
}
