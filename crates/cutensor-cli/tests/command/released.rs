//! The flags and JSON fields of commit `0e638f7`, which every later release keeps.

use crate::{Folder, f32_bytes, json, npy};

#[test]
fn its_flags_and_fields_still_work() {
    let folder = Folder::new();
    folder.write("a.npy", npy("<f4", "(2, 2)", &f32_bytes(&[0., 1., 2., 3.])));
    let shared = "--device cpu --threads 1 --repeat 2 --no-copies --memory-cap 1MiB --json";
    let runs = [
        (
            "einsum ij,jk,kl->il a.npy a.npy a.npy -o y.npy --order [(1,2),(0,1)]",
            [6., 11., 22., 39.],
        ),
        ("einsum ij,jk->ik a.npy a.npy -o y.npy --effort low", [2., 3., 6., 11.]),
        ("fuse y=a*a+1 a=a.npy -o y=y.npy", [1., 2., 5., 10.]),
    ];
    for (command, expected) in runs {
        let words: Vec<_> = command.split(' ').chain(shared.split(' ')).collect();
        let report = json(&folder.run(&words));
        assert_eq!(folder.read_npy("y.npy").1, f32_bytes(&expected));
        let keys =
            "device description flops workspace_bytes plan_seconds best_seconds order slices";
        keys.split(' ').for_each(|key| assert!(!report[key].is_null(), "{key}"));
        for key in "kind engine why refusals copy flops bytes runs".split(' ') {
            assert!(!report["steps"][0][key].is_null(), "{key}");
        }
    }
    let explain =
        "einsum ij,jk --shapes 2x3,3x4 --dtype f64 --device cuda --explain --json --engine";
    for engine in ["cutensor", "nvrtc"] {
        let words: Vec<_> = explain.split(' ').chain([engine]).collect();
        let step = &json(&folder.run(&words))["steps"][0];
        assert_eq!(
            (&step["engine"], step["source"].is_string()),
            (&engine.into(), engine == "nvrtc")
        );
    }
}
