//! The Rust peers, each with whatever it can prepare made beforehand.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use strided_view::{StridedView, StridedViewMut, row_major_strides};
use tensorcontract::kernel::KernelSet;
use tensorcontract::{Element, Layout, Operand, Plan, TensorView, TensorViewMut};
use threadteam::{Exec, Pool};

use crate::{Contender, Request, timed};

/// The crate `tensorcontract`.
pub struct Contraction {
    plan: Plan,
    /// The layout and labels of each factor, and of the output.
    tensors: [(Layout, Vec<i64>); 3],
}

impl Contraction {
    pub fn new(request: &Request) -> Result<Self> {
        let (left, right, output) = tensorcontract::parse_einsum(&request.equation)?;
        let extents = || request.shapes.iter().flatten().map(|&extent| extent as i64);
        let extent_of = |label| {
            let mut axes = left.iter().chain(&right).zip(extents());
            axes.find_map(|(other, extent)| (other == label).then_some(extent)).unwrap_or(1)
        };
        let tensors = [&left, &right, &output].map(|labels| {
            (Layout::row_major(&labels.iter().map(extent_of).collect::<Vec<_>>()), labels.clone())
        });
        let [left, right, output] = tensors.each_ref().map(|(at, labels)| Operand::new(at, labels));
        let plan = Plan::new(left, right, None, output)?.with_threads(request.threads);
        Ok(Self { plan, tensors })
    }
}

impl<T: Element<Real: KernelSet> + From<f32>> Contender<T> for Contraction {
    fn time(&self, inputs: &[&[T]], outputs: &mut [&mut [T]], runs: usize) -> Result<Duration> {
        let [left, right, output] = &self.tensors;
        timed(runs, || {
            Ok(self.plan.run(
                T::from(1.0),
                TensorView::new(inputs[0], &left.0, &left.1),
                TensorView::new(inputs[1], &right.0, &right.1),
                T::from(0.0),
                None,
                TensorViewMut::new(outputs[0], &output.0, &output.1),
            )?)
        })
    }
}

/// The crate `strided-perm`.
pub struct Permutation {
    extents: Vec<usize>,
    /// For each axis of the output, that of the input.
    axes: Vec<usize>,
    pool: Pool,
    threads: usize,
}

impl Permutation {
    pub fn new(request: &Request) -> Result<Self> {
        let (from, to) = request.equation.split_once("->").context("the output is implicit")?;
        let axes = to.chars().filter_map(|label| from.chars().position(|other| other == label));
        let (axes, extents) = (axes.collect::<Vec<_>>(), request.shapes[0].clone());
        ensure!(axes.len() == extents.len(), "it is no permutation");
        let threads = request.threads;
        Ok(Self { extents, axes, pool: Pool::builder().threads(threads).build()?, threads })
    }
}

impl<T: Copy + Send + Sync + 'static> Contender<T> for Permutation {
    fn time(&self, inputs: &[&[T]], outputs: &mut [&mut [T]], runs: usize) -> Result<Duration> {
        let strides = row_major_strides(&self.extents);
        let source = StridedView::<T>::new(inputs[0], &self.extents, &strides, 0)?;
        let source = source.permute(&self.axes)?;
        let strides = row_major_strides(source.dims());
        let mut target = StridedViewMut::new(outputs[0], source.dims(), &strides, 0)?;
        timed(runs, || {
            Ok(strided_perm::copy_into(&mut target, &source, Exec::new(&self.pool, self.threads)?)?)
        })
    }
}
