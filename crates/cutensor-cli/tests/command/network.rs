use crate::{Folder, f32_bytes, json, npy};

const CHAIN: [&str; 7] =
    ["einsum", "ij,jk,kl->il", "--shapes", "10x20,20x30,30x2", "--device", "cpu", "--json"];

fn chain(more: &[&'static str]) -> Vec<&'static str> {
    [&CHAIN, more].concat()
}

#[test]
fn the_order_is_printed_and_taken_in_each_spelling() {
    let folder = Folder::new();
    let found = json(&folder.run(&chain(&["--effort", "high"])));
    assert_eq!(
        (found["order"].to_string().as_str(), &found["flops"]),
        ("[[1,2],[0,1]]", &3200.into())
    );
    for order in
        ["[[0,1],[0,1]]", "[(0, 1), (0, 1)]", "(1,0),(0,1)", "['einsum_path', (0, 1), (0, 1)]"]
    {
        assert_eq!(json(&folder.run(&chain(&["--order", order])))["flops"], 13200);
    }
}

#[test]
fn a_wrong_order_or_size_is_named() {
    let folder = Folder::new();
    for (option, value, message) in [
        ("--order", "(0,1)", "has 2 pair(s), but this has 1"),
        ("--order", "(0,1),(0,2)", "pair 1 of the order is (0, 2)"),
        ("--order", "(0,1,2)", "expected pairs"),
        ("--memory-cap", "lots", "such as 512MiB"),
        ("--memory-cap", "1", "the plan needs 512 bytes"),
    ] {
        let error = folder.rejects(&chain(&[option, value]));
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_cap_is_met_by_slicing() {
    let folder = Folder::new();
    folder.write("a.npy", npy("<f4", "(64, 64)", &f32_bytes(&[1.; 4096])));
    for (size, bytes) in [("8k", 8000), ("8 KiB", 8192), ("0.01MB", 10_000), ("1e4", 10_000)] {
        let arguments =
            ["einsum", "ij,jk,kl->il", "a.npy", "a.npy", "a.npy", "-o", "b.npy", "--json"];
        let report =
            json(&folder.run(&[&arguments[..], &["--device=cpu", "--memory-cap", size]].concat()));
        assert!(
            report["slices"].as_u64() > Some(1)
                && report["workspace_bytes"].as_u64() <= Some(bytes),
            "{report}"
        );
        assert_eq!(folder.read_npy("b.npy").1, f32_bytes(&[4096.; 4096]));
    }
}
