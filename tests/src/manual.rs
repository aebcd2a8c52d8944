//! Runs the examples in the README and the manual as documentation tests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    released: "tests/released/programs.md",
    readme: "README.md",
    // Its GPU example is ignored. CI runs the ignored examples with `cudarc_0_19` in their names on the simulator.
    guide_with_cudarc_0_19: "docs/guide.md",
    block_sparse: "docs/block-sparse.md",
    distributed: "docs/distributed.md",
    fusion: "docs/fusion.md",
    graphs: "docs/graphs.md",
    linking: "docs/linking.md",
    networks: "docs/networks.md",
    operations: "docs/operations.md",
    simulator: "docs/simulator.md",
}
