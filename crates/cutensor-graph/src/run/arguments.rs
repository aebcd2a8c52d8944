//! From the named arguments of a run to the positions that the plan takes.

use cutensor::{TensorDescriptor, TensorView, TensorViewMut};
use cutensor_core::lowering::Buffer;

use crate::check::tensors::{Entry, Role, Tensors};
use crate::mistake::Mistake;

/// Where the arguments of a run go. It is kept between runs for its memory.
#[derive(Default)]
pub(super) struct ArgumentOrder {
    /// For each input of the plan, its position among the run's inputs or parameters.
    input_order: Vec<Option<usize>>,
    output_order: Vec<Option<usize>>,
    /// The positions of the plan's outputs, in the order that they were given.
    given_order: Vec<usize>,
}

impl ArgumentOrder {
    /// Checks the arguments against the graph's names and layouts, and records their order.
    pub(super) fn find(
        &mut self,
        tensors: &Tensors,
        bound: &[Option<TensorView<'_>>],
        inputs: &[(&str, TensorView<'_>)],
        outputs: &[(&str, TensorViewMut<'_>)],
        parameters: &[(&str, i64)],
    ) -> Result<(), Mistake> {
        const WRITTEN: &str = "table or output";
        let Self { input_order, output_order, given_order } = self;
        for (order, ids) in
            [(&mut *input_order, &tensors.read_only), (output_order, &tensors.exported)]
        {
            order.clear();
            order.resize(ids.len(), None);
        }
        given_order.clear();
        // Giving one of these as well counts as giving it twice.
        input_order
            .iter_mut()
            .zip(bound)
            .for_each(|(claim, view)| *claim = view.as_ref().map(|_| usize::MAX));
        let what = |entry: &Entry| match entry.role {
            Role::Input => "input",
            Role::Parameter => "parameter",
            _ => WRITTEN,
        };
        let mut claim =
            |expected: &'static str, given: usize, name: &str, view: Option<&TensorDescriptor>| {
                let unknown = || Mistake::UnknownArgument { what: expected, name: name.into() };
                let entry = tensors.find(name).map(|id| &tensors[id]);
                let entry = entry.filter(|entry| what(entry) == expected).ok_or_else(unknown)?;
                let claimed = match entry.slot.buffer() {
                    Buffer::Input(position) => &mut input_order[position],
                    Buffer::Output(position) => {
                        given_order.push(position);
                        &mut output_order[position]
                    }
                    Buffer::Temporary(_) => return Err(unknown()),
                };
                if claimed.replace(given).is_some() {
                    return Err(Mistake::RepeatedArgument { what: expected, name: name.into() });
                }
                match view.filter(|view| !view.is_equivalent(entry.descriptor())) {
                    None => Ok(()),
                    Some(found) => Err(Mistake::Layout {
                        name: name.into(),
                        found: found.clone(),
                        expected: entry.descriptor().clone(),
                    }),
                }
            };
        for (given, (name, view)) in inputs.iter().enumerate() {
            claim("input", given, name, Some(view.descriptor()))?;
        }
        for (given, (name, view)) in outputs.iter().enumerate() {
            claim(WRITTEN, given, name, Some(view.descriptor()))?;
        }
        for (given, (name, _)) in parameters.iter().enumerate() {
            claim("parameter", given, name, None)?;
        }
        let claims = input_order.iter().chain(&*output_order);
        let ids = tensors.read_only.iter().chain(&tensors.exported);
        match claims.zip(ids).find(|(claim, _)| claim.is_none()).map(|(_, &id)| &tensors[id]) {
            Some(entry) => {
                Err(Mistake::MissingArgument { what: what(entry), name: entry.name.clone() })
            }
            None => Ok(()),
        }
    }

    /// The position of an input of the plan among the run's inputs or parameters.
    pub(super) fn source(&self, input: usize) -> usize {
        self.input_order[input].expect("every input has been found")
    }

    /// Moves `outputs` from the order that they were given in to the plan's.
    pub(super) fn sort_outputs(&mut self, outputs: &mut [TensorViewMut<'_>]) {
        for position in 0..self.given_order.len() {
            while self.given_order[position] != position {
                let target = self.given_order[position];
                outputs.swap(position, target);
                self.given_order.swap(position, target);
            }
        }
    }
}
