use crate::{Folder, f32_bytes, npy, npy_with, rejected, succeeded};

#[test]
fn every_version_order_and_byte_order_reads_alike() {
    let folder = Folder::new();
    // The complex matrix [[1+2i, 3+4i, 5+6i], [7+8i, 9+10i, 11+12i]].
    let by_rows = [1f32, 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12.];
    let by_columns = [1f32, 2., 7., 8., 3., 4., 9., 10., 5., 6., 11., 12.];
    for version in 1..=3 {
        for (fortran_order, parts) in [("False", by_rows), ("True", by_columns)] {
            for (descr, encode) in
                [("'<c8'", f32::to_le_bytes as fn(f32) -> [u8; 4]), ("'>c8'", f32::to_be_bytes)]
            {
                folder.write(
                    "a.npy",
                    npy_with(
                        version,
                        descr,
                        fortran_order,
                        "(2, 3)",
                        parts.map(encode).as_flattened(),
                    ),
                );
                folder.run(&["einsum", "ij->ij", "a.npy", "-o", "b.npy"]);
                assert_eq!(
                    folder.read_npy("b.npy").1,
                    f32_bytes(&by_rows),
                    "{version} {descr} {fortran_order}"
                );
            }
        }
    }
}

#[test]
fn a_file_that_is_not_a_whole_numeric_array_is_named_with_the_cause() {
    let folder = Folder::new();
    let whole = npy("<f4", "(2,)", &f32_bytes(&[1., 2.]));
    let cases = [
        (vec![], "empty"),
        (whole[..30].into(), "ends within its .npy header"),
        (whole[..whole.len() - 1].into(), "needs 8 bytes of data, but there are 7"),
        (whole[..4].into(), "ends within its .npy header"),
        (b"1.0,2.0\n3.0,4.0\n".into(), "not a .npy file: it is text"),
        (b"1 2\n".into(), "not a .npy file: it is text"),
        (b"PK\x03\x04\x2d\0\0\0\0\0\0\0!\0".into(), "a zip archive, as .npz files are"),
        (b"\x1f\x8b\x08\0".into(), "gzip"),
        (b"\x80\x04\x95".into(), "pickle"),
        (vec![0; 100], "its first bytes are not"),
        (npy("<U3", "(1,)", &[0; 12]), "it holds strings: '<U3' is not a number"),
        (npy("|O", "(1,)", &[0; 12]), "it holds Python objects"),
        (npy("<M8[ns]", "(1,)", &[0; 8]), "it holds dates"),
        (npy("<f16", "(1,)", &[0; 16]), "numbers of another width"),
        (npy_with(1, "[('x', '<f4')]", "False", "(1,)", &[0; 4]), "it holds records"),
        (npy("<f4", &format!("{}{}", "[".repeat(60), "]".repeat(60)), &[]), "too many brackets"),
        (npy("<f4", "(-1,)", &[]), "cannot be negative"),
        (npy("<f4", &format!("({})", "1,".repeat(300)), &[0; 4]), "rank 300 is above the limit"),
        (npy_with(9, "'<f4'", "False", "()", &[0; 4]), "unsupported version"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}".into(), "not a .npy file"),
        (npy("<f8", "(1000000000000,)", &[0; 8]), "cut short"),
        (npy("<f8", "(4294967296, 4294967296)", &[]), "too large"),
    ];
    for (bytes, expected) in cases {
        folder.write("bad.npy", bytes);
        let message = folder.rejects(&["einsum", "...", "bad.npy"]);
        assert!(message.contains("bad.npy") && message.contains(expected), "{message}");
    }
    std::fs::create_dir(folder.path("folder.npy")).unwrap();
    let message = folder.rejects(&["einsum", "...", "folder.npy"]);
    assert!(message.contains("folder.npy: cannot read it: Is a directory"), "{message}");
}

#[test]
fn a_pipe_is_read_and_its_faults_are_named() {
    let folder = Folder::new();
    let piped = |bytes: &[u8]| {
        folder.write("a.npy", bytes);
        folder.shell("cat a.npy | cutensor einsum 'i->' /dev/stdin -o b.npy --device cpu")
    };
    let whole = npy("<f4", "(2,)", &f32_bytes(&[1., 2.]));
    succeeded(piped(&whole));
    for (bytes, expected) in [
        (&[][..], "empty"),
        (&whole[..whole.len() - 1], "the data is cut short"),
        (&npy("<f8", "(100000000000000,)", &[]), "need 800000000000000 bytes of memory"),
    ] {
        let message = rejected(piped(bytes));
        assert!(message.contains("/dev/stdin") && message.contains(expected), "{message}");
    }
    assert_eq!(folder.read_npy("b.npy").1, f32_bytes(&[3.]));
}

#[test]
fn there_may_be_more_operands_than_open_files() {
    let folder = Folder::new();
    folder.write("a.npy", npy("<f4", "()", &f32_bytes(&[2.])));
    let (equation, files) = (",".repeat(99), "a.npy ".repeat(100));
    let script = format!("ulimit -n 32; cutensor einsum {equation} {files} -o b.npy --device cpu");
    succeeded(folder.shell(&script));
    assert_eq!(folder.read_npy("b.npy").1, f32_bytes(&[2f32.powi(100)]));
}

#[test]
fn a_file_whose_header_changes_during_the_run_is_refused() {
    let folder = Folder::new();
    folder.write("a.npy", npy("<f4", "()", &[0; 4]));
    folder.write("b.npy", npy("<i4", "()", &[0; 4]));
    // The command opens the pipe once it has read the header of the file before it.
    let script = "mkfifo pipe; (mv b.npy a.npy; cat a.npy) > pipe & cutensor einsum , a.npy pipe";
    assert!(rejected(folder.shell(script)).contains("a.npy: the file has changed"));
}
