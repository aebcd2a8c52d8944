//! Results reach their files whole or not at all, and streams as they are.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::{Folder, PROGRAM, f32_bytes, json, npy, rejected, succeeded};

fn with_matrix() -> Folder {
    let folder = Folder::new();
    folder.write("a.npy", npy("<f4", "(2, 2)", &f32_bytes(&[1., 2., 3., 4.])));
    folder
}

fn transposed() -> Vec<u8> {
    f32_bytes(&[1., 3., 2., 4.])
}

#[test]
fn an_output_may_be_an_input_and_keeps_its_link_and_permissions() {
    let folder = with_matrix();
    fs::set_permissions(folder.path("a.npy"), Permissions::from_mode(0o640)).unwrap();
    symlink("a.npy", folder.path("link.npy")).unwrap();
    folder.run(&["einsum", "ij->ji", "a.npy", "-o", "link.npy"]);
    assert_eq!(folder.read_npy("a.npy").1, transposed());
    assert_eq!(fs::metadata(folder.path("a.npy")).unwrap().mode() & 0o777, 0o640);
}

#[test]
fn a_link_to_a_file_that_is_yet_to_be_made_is_followed() {
    let folder = with_matrix();
    fs::create_dir(folder.path("links")).unwrap();
    symlink("../new.npy", folder.path("links/b.npy")).unwrap();
    folder.run(&["einsum", "ij->ji", "a.npy", "-o", "links/b.npy"]);
    assert_eq!(folder.read_npy("new.npy").1, transposed());
    assert!(folder.path("links/b.npy").is_symlink());
}

#[test]
fn a_place_that_cannot_be_written_is_refused_with_the_cause() {
    let folder = with_matrix();
    folder.write("kept.npy", "precious");
    fs::set_permissions(folder.path("kept.npy"), Permissions::from_mode(0o444)).unwrap();
    symlink("loop.npy", folder.path("loop.npy")).unwrap();
    for (place, expected) in [
        (".", "it is a folder"),
        ("new/", "it is a folder"),
        ("absent/b.npy", "No such file or directory"),
        ("kept.npy", "read-only"),
        ("loop.npy", "symbolic links"),
        (&"n".repeat(250), "too long"),
    ] {
        let message = folder.rejects(&["einsum", "ij", "a.npy", "-o", place]);
        assert!(message.contains(place) && message.contains(expected), "{message}");
    }
    folder.run(&["einsum", "ij", "a.npy", "-o", &"n".repeat(247)]);
    assert_eq!(folder.read("kept.npy"), b"precious");
}

#[test]
fn a_read_only_folder_is_named() {
    let folder = with_matrix();
    // Permissions do not bind root, so root runs a copy of the command as another user.
    succeeded(folder.shell("cp \"$0\" copy && chmod a+rX . * && chmod a-w ."));
    let mut command = Command::new(folder.path("copy"));
    if fs::metadata(folder.path("copy")).unwrap().uid() == 0 {
        command.uid(65534);
    }
    let output = folder.run_with(command, &["einsum", "ij", "a.npy", "-o", "a.npy"]);
    succeeded(folder.shell("chmod u+w ."));
    let message = rejected(output);
    assert!(
        message.contains("no file can be created in") && message.contains("denied"),
        "{message}"
    );
}

#[test]
fn two_names_for_one_file_are_refused() {
    let folder = with_matrix();
    symlink("y.npy", folder.path("link.npy")).unwrap();
    symlink(".", folder.path("here")).unwrap();
    for second in ["z=link.npy", "z=here/y.npy"] {
        let message = folder.rejects(&["fuse", "y=a;z=-a", "a=a.npy", "-oy=y.npy", "-o", second]);
        assert!(message.contains("write one file"), "{message}");
    }
}

#[test]
fn standard_output_gets_the_result_alone() {
    let folder = with_matrix();
    folder.run(&["einsum", "ij->ji", "a.npy", "-o", "b.npy"]);
    for name in ["-", "/dev/stdout"] {
        let output = folder.shell(&format!("cutensor einsum 'ij->ji' a.npy --json -o {name}"));
        assert_eq!(output.stdout, folder.read("b.npy"));
        assert!(json(&String::from_utf8(output.stderr).unwrap())["best_seconds"].is_f64());
    }
    let explained = folder.run(&["einsum", "ij->ji", "a.npy", "--explain", "--json", "-o", "-"]);
    assert!(json(&explained)["steps"].is_array());
    folder.write("log", "earlier");
    succeeded(folder.shell("cutensor einsum 'ij->ji' a.npy -o /dev/stdout >> log"));
    assert_eq!(folder.read("log"), [b"earlier".to_vec(), folder.read("b.npy")].concat());
}

#[test]
fn a_named_pipe_is_written_to() {
    let folder = with_matrix();
    let script =
        "mkfifo pipe; cat pipe > b.npy & cutensor einsum 'ij->ji' a.npy -o pipe || : > pipe
        wait; test -p pipe";
    succeeded(folder.shell(script));
    assert_eq!(folder.read_npy("b.npy").1, transposed());
}

#[test]
fn a_write_that_fails_or_is_killed_changes_no_output() {
    let folder = Folder::new();
    let command = "fuse 'y=-a;z=-b' --shapes a=4,b=100000 --device cpu -o y=y.npy -o z=z.npy";
    // Past the size limit a write kills the process, or fails if that signal is ignored.
    for (prelude, status) in [("", None), ("trap '' XFSZ;", Some(1))] {
        ["y.npy", "z.npy"].into_iter().for_each(|name| folder.write(name, "precious"));
        let output = folder.shell(&format!("{prelude} ulimit -f 8; exec \"$0\" {command}"));
        assert_eq!(output.status.code(), status);
        assert_eq!([folder.read("y.npy"), folder.read("z.npy")], [b"precious"; 2]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_reported_and_changes_no_output() {
    let folder = with_matrix();
    folder.write("y.npy", "precious");
    let output = folder.shell("cutensor fuse 'y=a;z=-a' a=a.npy -o y=y.npy -o z=- > /dev/full");
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("No space left on device"));
    assert_eq!(folder.read("y.npy"), b"precious");
    assert_eq!(folder.names(), ["a.npy", "y.npy"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_killed_run_leaves_no_litter() {
    let folder = Folder::new();
    folder.write("b.npy", "precious");
    let mut command = Command::new(PROGRAM);
    command.args(["einsum", "i", "/dev/stdin", "--device", "cpu", "-o"]).arg(folder.path("b.npy"));
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    // This is more than a pipe holds, so on return the command is loading, with its output open.
    let half = npy("<f4", "(1000000,)", &vec![0; 2_000_000]);
    child.stdin.as_mut().unwrap().write_all(&half).unwrap();
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None);
    assert_eq!(folder.read("b.npy"), b"precious");
    assert_eq!(folder.names(), ["b.npy"]);
}

#[test]
fn closed_pipes_change_no_status() {
    for (arguments, status) in [
        ("einsum i --shapes 2", 0),
        ("einsum i --shapes 2 --explain --json", 0),
        ("einsum i --shapes 100000 -o -", 0),
        ("fuse y=-a --shapes a=2", 0),
        ("doctor", 0),
        ("--help", 0),
        ("einsum ij --shapes 2", 2),
        ("--unknown", 2),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = Command::new(PROGRAM);
        command.args(arguments.split(' ')).stdout(writer.try_clone().unwrap()).stderr(writer);
        assert_eq!(command.status().unwrap().code(), Some(status), "{arguments}");
    }
}
