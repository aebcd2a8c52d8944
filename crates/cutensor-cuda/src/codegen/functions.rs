//! The device functions that a kernel defines for itself. Equal ones are shared.

use std::collections::HashMap;

/// The functions of one kernel, each after those that it calls.
#[derive(Default)]
pub(super) struct Functions {
    /// The name of each, by the rest of its definition.
    names: HashMap<String, String>,
    pub source: String,
}

impl Functions {
    /// The name of the function with this `definition`, in which `NAME` stands for that name.
    pub fn define(&mut self, stem: &str, definition: String) -> String {
        let (number, source) = (self.names.len(), &mut self.source);
        let name = self.names.entry(definition).or_insert_with_key(|definition| {
            let name = format!("{stem}_{number}");
            source.push_str(&definition.replace("NAME", &name));
            name
        });
        name.clone()
    }

    /// A function whose `parameters` and result are of the type `kind`.
    pub fn operator(&mut self, name: &str, kind: &str, parameters: &[&str], body: &str) -> String {
        let parameters: Vec<_> = parameters.iter().map(|name| format!("{kind} {name}")).collect();
        let parameters = parameters.join(", ");
        self.define(
            name,
            format!("__device__ __noinline__ {kind} NAME({parameters}) {{ return {body}; }}\n"),
        )
    }
}
