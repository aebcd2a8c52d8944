//! The command, run as a user runs it.

mod checkpoints;
mod doctor;
mod einsum;
mod fuse;
mod inputs;
#[path = "../../../../tests/src/launcher.rs"]
mod launcher;
mod memory;
mod network;
mod outputs;
mod ranks;
mod released;
mod selftest;
mod tuning;

use std::path::PathBuf;
use std::process::{Command, Output};

const PROGRAM: &str = env!("CARGO_BIN_EXE_cutensor");

/// A folder of its own for one test's files.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// The header and the data of a version 1 `.npy` file.
    fn read_npy(&self, name: &str) -> (String, Vec<u8>) {
        let bytes = self.read(name);
        let (header, data) = bytes[10..].split_at(u16::from_le_bytes([bytes[8], bytes[9]]).into());
        (String::from_utf8(header.into()).unwrap().replace(' ', ""), data.into())
    }

    fn run_with(&self, mut command: Command, arguments: &[&str]) -> Output {
        command.current_dir(self.0.path()).args(arguments).output().unwrap()
    }

    /// Standard output of a run that must succeed.
    fn run(&self, arguments: &[&str]) -> String {
        succeeded(self.run_with(Command::new(PROGRAM), arguments))
    }

    /// Standard error of a run that must reject its input.
    fn rejects(&self, arguments: &[&str]) -> String {
        rejected(self.run_with(Command::new(PROGRAM), arguments))
    }

    /// Runs `script` in a shell, where `cutensor` is the command.
    fn shell(&self, script: &str) -> Output {
        let script = format!("ulimit -c 0; cutensor() {{ \"$0\" \"$@\"; }}; {script}");
        self.run_with(Command::new("sh"), &["-c", &script, PROGRAM])
    }

    fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn rejected(output: Output) -> String {
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{message}");
    message
}

fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn json(text: &str) -> serde_json::Value {
    serde_json::from_str(text).unwrap()
}

/// A `.npy` file, put together here so that no library stands on both sides of a test.
fn npy_with(version: u8, descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    let length = (header.len() as u32).to_le_bytes();
    [
        b"\x93NUMPY".as_slice(),
        &[version, 0],
        &length[..if version == 1 { 2 } else { 4 }],
        header.as_bytes(),
        data,
    ]
    .concat()
}

fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy_with(1, &format!("'{descr}'"), "False", shape, data)
}

fn f32_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}
