//! The GPU comparison from end to end, on the simulator.

use std::os::unix::fs::PermissionsExt;

use clap::Parser;
use cutensor_benches::compare::Contender::{self, *};
use cutensor_benches::compare::{self, Kind, Measured, Options};

/// An interpreter that stops at once, so that PyTorch is left out.
const NO_PYTHON: &str = "false";

fn compare_rows(rows: &str, dtypes: &str, python: &str) -> anyhow::Result<Vec<Measured>> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, format!("equation\tshapes\n{rows}"))?;
    let path = file.path().to_str().unwrap();
    compare::run(&Options::parse_from(["compare", path, "--dtype", dtypes, "--python", python]))
}

fn contenders(case: &Measured) -> Vec<Contender> {
    case.seconds.iter().map(|timed| timed.0).collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn cublas_agrees_however_the_matrices_lie_with_nvrtc() {
    cutensor_simulator::run(|_| {
        let mut rows = String::new();
        for (a, a_shape) in [("ik", "2x4"), ("ki", "4x2")] {
            for (b, b_shape) in [("kj", "4x5"), ("jk", "5x4")] {
                for d in ["ij", "ji"] {
                    rows += &format!("{a},{b}->{d}\t{a_shape},{b_shape}\n");
                    rows += &format!("z{a},z{b}->z{d}\t2x{a_shape},2x{b_shape}\n");
                }
            }
        }
        // The simulator shrinks 4 to 3 and 5 to 4, so the three sizes differ.
        let cases = compare_rows(&rows, "f32", NO_PYTHON).unwrap();
        assert_eq!(cases.len(), 16);
        for case in cases {
            assert_eq!(
                contenders(&case),
                [Ours, ForcedNvrtc, RawCutensor, Cublas, TransposeThenCublas]
            );
        }
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn each_kind_meets_its_peers_with_nvrtc() {
    cutensor_simulator::run(|_| {
        let rows = "aebf,dfce->cadb\t80x83x81x82,85x82x86x83\nabc->cab\t7x8x9\nab->b\t70x80\n";
        let cases = compare_rows(rows, "f16,f64", NO_PYTHON).unwrap();
        let kinds: Vec<_> = cases.iter().map(|case| case.kind).collect();
        assert_eq!(kinds, [Kind::Contraction, Kind::Transpose, Kind::Reduction].repeat(2));
        for case in &cases {
            let peers: &[_] = match case.kind {
                Kind::Contraction => &[RawCutensor, CublasOfEqualSize, TransposeThenCublas],
                _ => &[DeviceCopy],
            };
            assert!(contenders(case).ends_with(peers), "{case:?}");
        }
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_peer_with_a_wrong_result_fails_the_run_with_nvrtc() {
    // It answers a transpose of four elements with the input as it came.
    const PEER: &str = r#"#!/bin/sh
        echo '{"version": "wrong"}'
        read -r request
        echo '{"seconds": [1], "bytes": [16]}'
        head -c 16"#;
    cutensor_simulator::run(|_| {
        let folder = tempfile::tempdir().unwrap();
        let peer = folder.path().join("peer");
        std::fs::write(&peer, PEER).unwrap();
        std::fs::set_permissions(&peer, PermissionsExt::from_mode(0o700)).unwrap();
        let error = compare_rows("ab->ba\t2x2", "f32", peer.to_str().unwrap()).unwrap_err();
        assert!(error.to_string().contains("torch.einsum is wrong: element 1 is"), "{error}");
    });
}
