//! Builds for AArch64 Linux and for Windows, and tests there under QEMU and Wine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::wheels;
use crate::workspace::{self, cargo, output, run};

/// A platform, and the programs that build for it and stand in for it.
pub struct Platform {
    triple: &'static str,
    linker: &'static str,
    runner: &'static [&'static str],
    debian_packages: &'static str,
    /// What pip calls it.
    wheel_tags: &'static [&'static str],
    /// The filters that select its share of the conformance suite.
    conformance: &'static str,
    is_windows: bool,
}

pub const AARCH64: Platform = Platform {
    triple: "aarch64-unknown-linux-gnu",
    linker: "aarch64-linux-gnu-gcc",
    // This processor has Neon and no SVE.
    runner: &["qemu-aarch64", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu"],
    debian_packages: "qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
    wheel_tags: &["manylinux2014_aarch64", "manylinux_2_27_aarch64"],
    // QEMU is some twenty times slower, so this leaves out the long tests of plans of many steps.
    conformance: "cpu_threads:: --skip graphs::cpu --skip decode:: --skip passes:: --skip values:: \
                  --skip networks:: --skip reverse:: --skip sparse:: --skip tuning::",
    is_windows: false,
};

pub const WINDOWS: Platform = Platform {
    triple: "x86_64-pc-windows-gnu",
    linker: "x86_64-w64-mingw32-gcc",
    runner: &["wine"],
    debian_packages: "gcc-mingw-w64-x86-64-win32 wine wine64",
    wheel_tags: &["win_amd64"],
    conformance: "cpu_serial:: cpu_threads::",
    is_windows: true,
};

/// Every build names all of these, so that their dependencies keep the same features.
const PACKAGES: [&str; 4] = ["cutensor-cli", "cutensor-cpu", "cutensor-sys", "cutensor-tests"];

/// Tests link to these, but the simulator runs in a child process, which QEMU cannot start, and on Linux only.
const UNUSED_PACKAGES: [&str; 2] = ["cutensor-ptx", "cutensor-simulator"];

/// What runs beside the conformance suite, as arguments of `cargo test`.
const TESTS: [&str; 3] = [
    "--test nvidia -- --ignored --skip release_2_3",
    "--test distributed -- checkpoints:: failures:: results:: --skip gpu",
    "--lib --no-fail-fast",
];

/// Rust's `std` imports this function from `bcryptprimitives.dll`, which Wine 8 lacks.
const PROCESS_PRNG: &str = "\
#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE to, SIZE_T len) { return SystemFunction036(to, len); }
";

impl Platform {
    /// Runs every part even if one fails, since each takes minutes to reach.
    pub fn test(&self) -> Result<()> {
        let emulator = Emulator::install(self)?;
        // Selecting a test gives the command's dependencies the features that they have in tests.
        run(emulator.cargo("build").args(["--bin", "cutensor", "--test", "nvidia"]))?;
        let command = emulator.check_command();
        let test = |selection: &str| run(emulator.cargo("test").args(selection.split(' ')));
        let tests = TESTS.map(test);
        let conformance = test(&format!("--test conformance -- {}", self.conformance));
        tests.into_iter().fold(command, Result::and).and(conformance)
    }

    fn install_toolchain(&self) -> Result<()> {
        for program in [self.linker, self.runner[0]] {
            output(Command::new(program).arg("--version")).with_context(|| {
                format!(
                    "{program} is needed; on Debian, `apt-get install {}`",
                    self.debian_packages
                )
            })?;
        }
        let query = ["--print", "target-libdir", "--target", self.triple];
        let std = String::from_utf8(output(Command::new("rustc").args(query))?)?;
        if !Path::new(std.trim_end()).is_dir() {
            run(Command::new("rustup").args(["target", "add", self.triple]))?;
        }
        Ok(())
    }
}

/// A platform whose programs are ready to be built and run.
struct Emulator<'a> {
    platform: &'a Platform,
    /// Its part of the target folder.
    folder: PathBuf,
    variables: Vec<(String, String)>,
}

impl<'a> Emulator<'a> {
    fn install(platform: &'a Platform) -> Result<Self> {
        platform.install_toolchain()?;
        let folder = workspace::target()?.join(platform.triple);
        let mut wheels = Vec::new();
        for set in [wheels::NVRTC, wheels::CUTENSOR] {
            let site = set.fetch_into(&folder.join("nvidia"), platform.wheel_tags)?;
            wheels.push(site.display().to_string());
        }
        let prefix = format!("CARGO_TARGET_{}", platform.triple.to_uppercase().replace('-', "_"));
        let mut variables = vec![
            (format!("{prefix}_LINKER"), platform.linker.into()),
            (format!("{prefix}_RUNNER"), platform.runner.join(" ")),
            ("PYTHONPATH".into(), wheels.join(if platform.is_windows { ";" } else { ":" })),
        ];
        if platform.is_windows {
            let (source, libraries) = (folder.join("prng.c"), folder.join("dll"));
            fs::create_dir_all(&libraries)?;
            fs::write(&source, PROCESS_PRNG)?;
            run(Command::new(platform.linker)
                .arg(source)
                .args(["-shared", "-ladvapi32", "-o"])
                .arg(libraries.join("bcryptprimitives.dll")))?;
            variables.extend([
                ("WINEPREFIX".into(), folder.join("wine").display().to_string()),
                ("WINEPATH".into(), libraries.display().to_string()),
                // Wine would otherwise offer to download .NET and a browser.
                ("WINEDLLOVERRIDES".into(), "mscoree,mshtml=".into()),
                ("WINEDEBUG".into(), env::var("WINEDEBUG").unwrap_or("-all".into())),
            ]);
        }
        Ok(Self { platform, folder, variables })
    }

    fn cargo(&self, action: &str) -> Command {
        let mut command = cargo();
        command.args([action, "--target", self.platform.triple]).envs(self.variables.clone());
        command.args(PACKAGES.map(|name| format!("--package={name}")));
        command.args(
            UNUSED_PACKAGES.map(|it| format!("--config=profile.dev.package.{it}.opt-level=0")),
        );
        command
    }

    /// The report of the `cutensor` command, run in `folder`.
    fn cutensor(&self, folder: &Path, arguments: &str) -> Result<Value> {
        println!("cutensor {arguments}");
        let program =
            if self.platform.is_windows { "debug/cutensor.exe" } else { "debug/cutensor" };
        let mut command = Command::new(self.platform.runner[0]);
        command.args(&self.platform.runner[1..]).arg(self.folder.join(program));
        command.args(arguments.split(' ')).arg("--json");
        command.current_dir(folder).envs(self.variables.clone());
        Ok(serde_json::from_slice(&output(&mut command)?)?)
    }

    /// The command's own tests need a shell and the simulator, so these stand in for them.
    fn check_command(&self) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let folder = folder.path();
        let findings = self.cutensor(folder, "doctor")?;
        for (library, version) in [("cutensor", "2.9"), ("cublaslt", "13.1"), ("nvrtc", "13.0")] {
            let field = |name| findings[library][name].as_str().unwrap_or_default();
            ensure!(
                field("version").starts_with(version)
                    && field("location").contains(self.platform.triple),
                "doctor did not find the wheel of {library}: {findings:#}"
            );
        }

        let check = |arguments: &str, file: &str, expected: &[f32]| {
            let report = self.cutensor(folder, &format!("{arguments} --device cpu"))?;
            ensure!(read_npy(&folder.join(file))? == expected, "{file} has the wrong values");
            Ok(report)
        };
        write_npy(&folder.join("a.npy"), [2, 3], &[1., 2., 3., 4., 5., 6.])?;
        write_npy(&folder.join("b.npy"), [3, 2], &[1., 0., 0., 1., 1., 1.])?;
        let (einsum, product) = ("einsum ij,jk->ik a.npy b.npy -o c.npy", [4., 5., 10., 11.]);
        check(einsum, "c.npy", &product)?;
        check("fuse y=(c+1)*c c=c.npy -o y=c.npy", "c.npy", &[20., 30., 110., 132.])?;

        // Each row of the result is a part of the checkpoint, and has three slices.
        let job = format!("{einsum} --slice i,j --checkpoint saved --checkpoint-seconds 0");
        ensure!(check(&job, "c.npy", &product)?["slices_resumed"] == 0);
        fs::remove_file(folder.join("c.npy"))?;
        fs::remove_file(folder.join("saved/slices-3"))?;
        ensure!(check(&job, "c.npy", &product)?["slices_resumed"] == 3);

        // A job maps a file of 4 MiB, and Windows lets no file be replaced while it is mapped.
        const SIDE: usize = 1024;
        let matrix = |value: fn(usize) -> usize| -> Vec<f32> {
            (0..SIDE * SIDE).map(|at| value(at) as f32).collect()
        };
        write_npy(&folder.join("large.npy"), [SIDE; 2], &matrix(|at| at))?;
        let transposed = matrix(|at| at % SIDE * SIDE + at / SIDE);
        check("einsum ij->ji large.npy -o large.npy --checkpoint large", "large.npy", &transposed)?;
        Ok(())
    }
}

/// Writes a matrix as NumPy does, with the header padded to 128 bytes.
fn write_npy(path: &Path, [rows, columns]: [usize; 2], values: &[f32]) -> Result<()> {
    let header =
        format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {columns}), }}");
    let mut bytes = b"\x93NUMPY\x01\0\x76\0".to_vec();
    bytes.extend(format!("{header:117}\n").bytes());
    bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    Ok(fs::write(path, bytes)?)
}

fn read_npy(path: &Path) -> Result<Vec<f32>> {
    let bytes = fs::read(path)?;
    let data = &bytes[10 + usize::from(u16::from_le_bytes([bytes[8], bytes[9]]))..];
    Ok(data.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
}
