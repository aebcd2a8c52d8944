//! The one parameter of a kernel: a struct whose fields are added as the source asks for them.

use std::collections::HashSet;
use std::fmt::Write;

use cutensor_core::DType;
use cutensor_core::launch::{Launch, Source};

const STRUCT_ALIGNMENT: usize = 16;

/// A field whose value is known only at launch.
#[derive(Clone, Copy, Debug)]
pub(super) enum Binding {
    /// The input's address, or null if it is passed by value.
    Input(usize),
    /// The input's value, if it is passed so.
    InputValue(usize, DType),
    Output(usize),
    Scalar(usize, DType),
    /// The address this many bytes into the workspace.
    Workspace(usize),
    /// The address of the kernel's table, which is known once that is uploaded.
    Table,
}

impl Binding {
    fn size(self) -> usize {
        match self {
            Self::InputValue(_, dtype) | Self::Scalar(_, dtype) => dtype.size(),
            Self::Input(_) | Self::Output(_) | Self::Workspace(_) | Self::Table => size_of::<u64>(),
        }
    }

    fn bits(self, launch: &Launch, table: u64) -> u128 {
        match self {
            Self::Input(input) => match launch.inputs[input] {
                Source::Address(address) => address as u128,
                Source::Value(_) => 0,
            },
            Self::InputValue(input, dtype) => match launch.inputs[input] {
                Source::Address(_) => 0,
                Source::Value(value) => value.to_bits(dtype),
            },
            Self::Output(output) => launch.outputs[output] as u128,
            Self::Scalar(scalar, dtype) => launch.scalars[scalar].to_bits(dtype),
            Self::Workspace(offset) => (launch.workspace + offset) as u128,
            Self::Table => table.into(),
        }
    }
}

/// The bytes of a kernel's parameter.
#[derive(Clone, Debug, Default)]
pub struct Arguments {
    bytes: Vec<u8>,
    /// Each with its place in `bytes`.
    bindings: Vec<(usize, Binding)>,
    pub(crate) table: u64,
}

impl Arguments {
    /// Fills in the addresses and scalars of `launch`, and returns the parameter.
    pub fn bind(&mut self, launch: &Launch) -> &[u8] {
        for &(start, binding) in &self.bindings {
            let size = binding.size();
            self.bytes[start..][..size]
                .copy_from_slice(&binding.bits(launch, self.table).to_le_bytes()[..size]);
        }
        &self.bytes
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }
}

/// Lays the struct out as C++ does. A name that is asked for again gives the same field.
#[derive(Default)]
pub(super) struct ArgumentsBuilder {
    arguments: Arguments,
    names: HashSet<String>,
    declarations: String,
}

impl ArgumentsBuilder {
    /// A field of `words`, each cut to `word_size` bytes. Returns the expression that reads it.
    pub fn fixed(&mut self, kind: &str, name: &str, word_size: usize, words: &[u64]) -> String {
        if self.declare(kind, name, word_size) {
            for word in words {
                self.arguments.bytes.extend(&word.to_le_bytes()[..word_size]);
            }
        }
        format!("a.{name}")
    }

    /// A field that each launch fills in. Returns the expression that reads it.
    pub fn bound(&mut self, kind: &str, name: &str, binding: Binding) -> String {
        if self.declare(kind, name, binding.size()) {
            let Arguments { bytes, bindings, .. } = &mut self.arguments;
            bindings.push((bytes.len(), binding));
            bytes.resize(bytes.len() + binding.size(), 0);
        }
        format!("a.{name}")
    }

    /// Whether the field is new, in which case its bytes are to follow.
    fn declare(&mut self, kind: &str, name: &str, alignment: usize) -> bool {
        let is_new = self.names.insert(name.to_owned());
        if is_new {
            self.pad_to(alignment);
            let _ = writeln!(self.declarations, "    {kind} {name};");
        }
        is_new
    }

    fn pad_to(&mut self, alignment: usize) {
        let bytes = &mut self.arguments.bytes;
        bytes.resize(bytes.len().next_multiple_of(alignment), 0);
    }

    /// The struct's definition and its bytes.
    pub fn finish(mut self) -> (String, Arguments) {
        self.pad_to(STRUCT_ALIGNMENT);
        let fields = &self.declarations;
        (format!("struct alignas({STRUCT_ALIGNMENT}) Arguments {{\n{fields}}};\n"), self.arguments)
    }
}
