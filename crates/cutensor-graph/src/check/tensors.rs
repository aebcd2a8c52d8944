//! The symbol table: the names of a graph, and the memory behind each.

use std::collections::HashMap;

use cutensor::{Result, TensorDescriptor};
use cutensor_core::lowering::{Buffer, Slot};

use crate::Access;
use crate::mistake::Mistake;

/// The position of a tensor in the order of definition.
pub(crate) type TensorId = usize;

/// An axis whose live length a parameter gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AxisBound {
    pub(crate) axis: usize,
    pub(crate) parameter: TensorId,
}

/// An axis of extent 1 is always live, and is not listed.
pub(crate) type Bounds = Vec<AxisBound>;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Role {
    Input,
    Parameter,
    Table,
    /// Assembled from windows, each element written once.
    Buffer,
    Result,
    /// The result of a part of a fused op, with no memory.
    Internal,
}

impl Role {
    fn description(self) -> &'static str {
        match self {
            Self::Input => "an input",
            Self::Parameter => "a parameter",
            Self::Table => "a table",
            Self::Buffer => "a buffer",
            Self::Result | Self::Internal => "the result of an op",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) role: Role,
    /// The whole tensor, in an argument of the plan or in the temporary that has its id.
    pub(crate) slot: Slot,
    /// Only a result has any.
    pub(crate) bounds: Bounds,
}

impl Entry {
    pub(crate) fn descriptor(&self) -> &TensorDescriptor {
        self.slot.tensor()
    }

    /// Whether the caller sees what is written here: a table or an output.
    pub(crate) fn is_exported(&self) -> bool {
        matches!(self.slot.buffer(), Buffer::Output(_))
    }

    pub(crate) fn require(&self, roles: &[Role], needed: &'static str) -> Result<()> {
        match self.role {
            role if roles.contains(&role) => Ok(()),
            Role::Internal => Err(Mistake::Internal(self.name.clone()).into()),
            role => {
                Err(Mistake::Role { name: self.name.clone(), role: role.description(), needed }
                    .into())
            }
        }
    }

    pub(crate) fn read(&self, access: &Access) -> Result<Slot> {
        let Access::Strided(window) = access else {
            return Ok(self.slot.clone());
        };
        TensorDescriptor::strided(&window.extents, &window.strides, self.descriptor().dtype())
            .and_then(without_idle_strides)
            .and_then(|tensor| self.slot.window(tensor, window.offset))
            .map_err(|cause| Mistake::Window { name: self.name.clone(), cause }.into())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tensors {
    ids: HashMap<String, TensorId>,
    entries: Vec<Entry>,
    /// The inputs and parameters, in the order that the plan takes them.
    pub(crate) read_only: Vec<TensorId>,
    /// The tables and outputs, in the order that the plan takes them.
    pub(crate) exported: Vec<TensorId>,
}

impl Tensors {
    pub(crate) fn define(
        &mut self,
        name: &str,
        role: Role,
        tensor: TensorDescriptor,
    ) -> Result<()> {
        if let Some(&id) = self.ids.get(name) {
            return Err(Mistake::Redefined {
                name: name.into(),
                role: self[id].role.description(),
            }
            .into());
        }
        let (id, tensor) = (self.entries.len(), without_idle_strides(tensor)?);
        let buffer = match role {
            Role::Input | Role::Parameter => Buffer::Input(append(&mut self.read_only, id)),
            Role::Table => Buffer::Output(append(&mut self.exported, id)),
            Role::Buffer | Role::Result | Role::Internal => Buffer::Temporary(id),
        };
        self.ids.insert(name.into(), id);
        self.entries.push(Entry {
            name: name.into(),
            role,
            slot: Slot::whole(buffer, tensor),
            bounds: vec![],
        });
        Ok(())
    }

    pub(crate) fn reserve(&mut self, count: usize) {
        self.ids.reserve(count);
        self.entries.reserve_exact(count);
    }

    /// Moves a temporary into the caller's memory.
    pub(crate) fn export(&mut self, id: TensorId) {
        let buffer = Buffer::Output(append(&mut self.exported, id));
        self.entries[id].slot = Slot::whole(buffer, self[id].descriptor().clone());
    }

    /// Gives the latest tensor its bounds.
    pub(crate) fn bound_last(&mut self, bounds: Bounds) {
        self.entries.last_mut().expect("a tensor has been defined").bounds = bounds;
    }

    pub(crate) fn hide(&mut self, id: TensorId) {
        self.entries[id].role = Role::Internal;
    }

    /// Forgets the results defined since there were `count` tensors.
    pub(crate) fn truncate(&mut self, count: usize) {
        for entry in self.entries.drain(count..) {
            self.ids.remove(&entry.name);
        }
    }

    pub(crate) fn find(&self, name: &str) -> Option<TensorId> {
        self.ids.get(name).copied()
    }

    pub(crate) fn resolve(&self, name: &str) -> Result<TensorId> {
        self.find(name).ok_or_else(|| Mistake::Undefined(name.into()).into())
    }

    /// The id of a name in an op that has been checked.
    pub(crate) fn id(&self, name: &str) -> TensorId {
        self.ids[name]
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }
}

impl std::ops::Index<TensorId> for Tensors {
    type Output = Entry;

    fn index(&self, id: TensorId) -> &Entry {
        &self.entries[id]
    }
}

/// An empty tensor may have any strides, even ones that overflow once an axis is set aside.
fn without_idle_strides(tensor: TensorDescriptor) -> Result<TensorDescriptor> {
    match tensor.element_count() {
        0 => TensorDescriptor::contiguous(tensor.extents(), tensor.dtype()),
        _ => Ok(tensor),
    }
}

fn append(list: &mut Vec<TensorId>, id: TensorId) -> usize {
    list.push(id);
    list.len() - 1
}
