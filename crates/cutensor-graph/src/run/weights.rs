//! Inputs that are bound once, and not given to each run.

use std::collections::HashMap;

use cutensor::{Explanation, Result, TensorView, TensorViewMut};

use super::{CompiledGraph, Executor};
use crate::check::tensors::{Role, TensorId};
use crate::mistake::Mistake;

/// Borrowed tensors by name, of which each graph takes the ones that it has as inputs.
///
/// ```
/// use cutensor_graph::{DType, Device, GraphBuilder, Tensor, Weights};
///
/// let device = Device::auto();
/// let gain = Tensor::from_slice(&device, &[2], &[2f32, 3.])?;
/// let unused = Tensor::zeros(&device, &[7], DType::F32)?;
/// let weights = Weights::from_iter([("gain", gain.view()), ("unused", unused.view())]);
///
/// let x = Tensor::from_slice(&device, &[2], &[1f32, 10.])?;
/// let builder = GraphBuilder::new();
/// (builder.input("x", x.descriptor()) * builder.weight(&weights, "gain")).output("y");
/// let mut layer = builder.finish()?.compile(&device)?.bind(&weights)?;
///
/// let mut y = Tensor::zeros(&device, &[2], DType::F32)?;
/// layer.run(&[("x", x.view())], &mut [("y", y.view_mut())], &[])?;
/// assert_eq!(y.to_vec::<f32>()?, [2., 30.]);
/// # Ok::<(), cutensor_graph::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Weights<'a>(HashMap<String, TensorView<'a>>);

impl<'a> Weights<'a> {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor, in place of any that had the name.
    pub fn insert(&mut self, name: &str, view: TensorView<'a>) {
        self.0.insert(name.into(), view);
    }

    /// The tensor of that name.
    pub fn get(&self, name: &str) -> Option<&TensorView<'a>> {
        self.0.get(name)
    }
}

impl<'a, Name: Into<String>> FromIterator<(Name, TensorView<'a>)> for Weights<'a> {
    fn from_iter<I: IntoIterator<Item = (Name, TensorView<'a>)>>(views: I) -> Self {
        Self(views.into_iter().map(|(name, view)| (name.into(), view)).collect())
    }
}

/// A [`CompiledGraph`] that borrows its [`Weights`] for as long as it lives.
///
/// ```compile_fail,E0505
/// # use cutensor_graph::{CompiledGraph, Tensor, Weights};
/// fn step(compiled: CompiledGraph, weight: Tensor) {
///     let mut bound = compiled.bind(&Weights::from_iter([("w", weight.view())])).unwrap();
///     drop(weight);
///     bound.run(&[], &mut [], &[]).unwrap();
/// }
/// ```
#[derive(Debug)]
pub struct BoundGraph<'a> {
    compiled: CompiledGraph,
    /// One entry for each input of the plan.
    weights: Vec<Option<TensorView<'a>>>,
}

impl CompiledGraph {
    /// Binds each input that `weights` has. They may have others, for other graphs.
    ///
    /// # Errors
    /// [`Invalid`](crate::ErrorKind::Invalid) if one has another layout than the graph's input.
    pub fn bind<'a>(self, weights: &Weights<'a>) -> Result<BoundGraph<'a>> {
        let tensors = &self.graph.tensors;
        let find = |&id: &TensorId| {
            let (entry, expected) = (&tensors[id], tensors[id].descriptor());
            match weights.get(&entry.name).filter(|_| entry.role == Role::Input) {
                Some(view) if !view.descriptor().is_equivalent(expected) => {
                    let (name, found) = (entry.name.clone(), view.descriptor().clone());
                    Err(Mistake::Layout { name, found, expected: expected.clone() }.into())
                }
                view => Ok(view.cloned()),
            }
        };
        let weights = tensors.read_only.iter().map(find).collect::<Result<_>>()?;
        Ok(BoundGraph { compiled: self, weights })
    }
}

impl BoundGraph<'_> {
    /// As [`CompiledGraph::run`], with only the inputs that are not bound.
    ///
    /// # Errors
    /// As that.
    pub fn run(
        &mut self,
        inputs: &[(&str, TensorView<'_>)],
        outputs: &mut [(&str, TensorViewMut<'_>)],
        parameters: &[(&str, i64)],
    ) -> Result<()> {
        self.compiled.launch(&self.weights, inputs, outputs, parameters, Executor::execute)
    }

    /// As [`CompiledGraph::profile`], with only the inputs that are not bound.
    ///
    /// # Errors
    /// As that.
    pub fn profile(
        &mut self,
        inputs: &[(&str, TensorView<'_>)],
        outputs: &mut [(&str, TensorViewMut<'_>)],
        parameters: &[(&str, i64)],
    ) -> Result<Explanation> {
        self.compiled.launch(&self.weights, inputs, outputs, parameters, Executor::profile)
    }

    /// The graph, to look at.
    pub fn compiled(&self) -> &CompiledGraph {
        &self.compiled
    }
}
