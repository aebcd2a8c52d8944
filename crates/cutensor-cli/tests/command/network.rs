use crate::{Folder, f32_bytes, json, npy, rejected};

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
        ("--slice", "i,z", "--slice names 'z', which is not in the equation"),
        ("--slice", "i=2,3", "but found '3'"),
        ("--slice", "j=0", "('j') cannot be sliced: its pieces would have length 0"),
        ("--max-slicing-overhead", "0.5", "is 0.5, but it must be at least 1"),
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

#[test]
fn sliced_labels_are_printed_and_taken_in_each_spelling() {
    let folder = Folder::new();
    for labels in ["i=5,k", "k i:5", "('k', 'i', 5)", r#"[["\u0069",5],["k",1]]"#] {
        let report = json(&folder.run(&chain(&["--slice", labels])));
        assert_eq!(report["sliced_labels"].to_string(), r#"[["i",5],["k",1]]"#);
        assert_eq!(report["slices"], 2 * 30);
    }
    let batch = ["einsum", "...j,jk,k->...", "--shapes", "6x4x2,2x2,2", "--device", "cpu"];
    let text = folder.run(&[&batch[..], &["--slice", "-2=3,jk"]].concat());
    assert!(text.contains("sliced: -2=3,j=1,k=1\n"), "{text}");
    assert_eq!(json(&folder.run(&chain(&["--slice", "", "--seed", "7"])))["slices"], 1);
}

#[test]
fn a_cap_that_multiplies_the_work_is_reported_or_refused() {
    let folder = Folder::new();
    // Each of six tensors shares a label with each other.
    let (equation, shapes) = ("abcde,afghi,bfjkl,cgjmn,dhkmo,eilno->", ["8x8x8x8x8"; 6].join(","));
    let network = ["einsum", equation, "--shapes", &shapes, "--device", "cpu"];
    let under = |cap| [&network[..], &["--explain", "--memory-cap", cap]].concat();
    let report = |cap| json(&folder.run(&[&under(cap)[..], &["--json"]].concat()));

    let least = report("1TB")["flops"].as_f64().unwrap();
    let tight = report("2000");
    let overhead = tight["flops"].as_f64().unwrap() / least;
    assert!(
        overhead > 1.1 && (tight["slicing_overhead"].as_f64().unwrap() - overhead).abs() < 1e-6
    );
    let ample = tight["cap_without_overhead"].to_string();
    assert!(report(&ample)["flops"].as_f64().unwrap() <= 1.01 * least);

    let advice = format!("operations by {overhead:.2}; a cap of {ample} bytes avoids that");
    assert!(folder.run(&under("2000")).contains(&advice));
    let error = folder.rejects(&[&under("2000")[..], &["--max-slicing-overhead", "1.1"]].concat());
    assert!(error.contains(&advice), "{error}");

    // The warning comes before the work: this run gets no further than loading its first operand.
    folder.write("header.npy", npy("<f4", "(8, 8, 8, 8, 8)", &[]));
    folder.write("a.npy", npy("<f4", "(8, 8, 8, 8, 8)", &f32_bytes(&[0.; 1 << 15])));
    let arguments = format!("'{equation}' /dev/stdin {}--memory-cap 2000", "a.npy ".repeat(5));
    let command = format!("cat header.npy | cutensor einsum {arguments} --device cpu");
    assert!(rejected(folder.shell(&command)).contains(&advice));
}
