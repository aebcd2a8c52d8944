//! Graphs of ops.

mod attention;
mod bounds;
mod decode;
mod indexing;
mod passes;
mod products;
mod values;

use cutensor_graph::{CompileOptions, CompiledGraph};
use cutensor_tests::graphs::{self, Scenario};

use crate::Target;

crate::on_every_device!(random_graphs);

impl Target {
    fn compile_options(&self) -> CompileOptions {
        CompileOptions::new().with_plan_options(self.options.clone())
    }

    /// Checks the values with no passes and with all, and gives the graph compiled with all.
    #[track_caller]
    fn check_graph(&self, scenario: &Scenario) -> CompiledGraph {
        scenario.check(&self.device, &self.compile_options().with_passes(&[]));
        scenario.check(&self.device, &self.compile_options())
    }
}

fn random_graphs(target: &Target) {
    // On a GPU nearly every op compiles a kernel.
    let count = if target.device.is_cuda() { 24 } else { 200 };
    graphs::random(count, &target.device, &target.compile_options());
}
