//! Installs `libcutensor_tapp`, and uses the installation from C, C++ and Fortran.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::bundle::{JSON_MESSAGES, messages};
use crate::workspace::{cargo, root, run};

/// Each file of the package that is installed, with the folder that it goes to.
const FILES: [(&str, &str); 6] = [
    ("include/tapp.h", "include"),
    ("include/cutensor_tapp.h", "include"),
    ("include/tapp.f90", "include"),
    ("packaging/cutensor_tapp.pc", "lib/pkgconfig"),
    ("packaging/cutensor_tapp-config.cmake", "lib/cmake/cutensor_tapp"),
    ("packaging/cutensor_tapp-config-version.cmake", "lib/cmake/cutensor_tapp"),
];

/// The manual's commands for pkg-config, with strict warnings, and then those for CMake.
const BUILD_AND_RUN_EXAMPLES: &str = r#"
    export PKG_CONFIG_PATH="$PREFIX/lib/pkgconfig"
    strict='-Wall -Wextra -Werror -pedantic'
    flags="$(pkg-config --cflags --libs cutensor_tapp) -Wl,-rpath,$PREFIX/lib"
    cc -std=c99 $strict -include cutensor_tapp.h "$EXAMPLES/product.c" $flags -o c
    ./c
    c++ -std=c++11 $strict -include cutensor_tapp.h -x c++ "$EXAMPLES/product.c" $flags -o c++
    ./c++
    gfortran -std=f2008 $strict -c "$(pkg-config --variable=fortran_module cutensor_tapp)"

    cmake -S "$EXAMPLES" -B build -DCMAKE_PREFIX_PATH="$PREFIX"
    cmake --build build
    build/product
    build/ladder
"#;

/// Installs an optimised build under `prefix`.
pub fn install(prefix: &Path) -> Result<()> {
    // Before the long build, so that a folder that cannot be written is reported at once.
    install_text_files(prefix)?;
    install_libraries(prefix, &["--release", "--locked", "--package", "cutensor-tapp"])?;
    println!("installed libcutensor_tapp under {}", prefix.display());
    Ok(())
}

/// Builds and runs the examples against an installation that has been moved.
pub fn check() -> Result<()> {
    let outside = tempfile::tempdir()?;
    let [staged, prefix] = ["staged", "prefix"].map(|name| outside.path().join(name));
    install_text_files(&staged)?;
    // This selection has the features of the workspace's tests, so their build is reused.
    install_libraries(&staged, &["--workspace", "--test", "tapp"])?;
    fs::rename(staged, &prefix)?;
    run(Command::new("sh")
        .args(["-ec", BUILD_AND_RUN_EXAMPLES])
        .envs([("PREFIX", prefix), ("EXAMPLES", package().join("examples"))])
        // Cargo puts its own build of the library on this path.
        .env_remove("LD_LIBRARY_PATH")
        .current_dir(&outside))
}

fn package() -> PathBuf {
    root().join("crates/cutensor-tapp")
}

fn install_text_files(prefix: &Path) -> Result<()> {
    FILES.into_iter().try_for_each(|(file, folder)| {
        let text = fs::read_to_string(package().join(file))?;
        let text = text.replace("@VERSION@", env!("CARGO_PKG_VERSION"));
        place(&prefix.join(folder), Path::new(file), text.as_bytes())
    })
}

fn install_libraries(prefix: &Path, selection: &[&str]) -> Result<()> {
    let messages = messages(cargo().args(["build", JSON_MESSAGES]).args(selection))?;
    let files = messages.iter().filter_map(|message| message["filenames"].as_array()).flatten();
    let files = files.filter_map(|file| file.as_str().map(Path::new));
    ["libcutensor_tapp.so", "libcutensor_tapp.a"].into_iter().try_for_each(|name| {
        let built = files.clone().find(|file| file.ends_with(name));
        let built = built.with_context(|| format!("Cargo did not say where {name} is"))?;
        place(&prefix.join("lib"), built, &fs::read(built)?)
    })
}

/// Replaces a file rather than writing into it, which would crash the programs that have it loaded.
fn place(folder: &Path, source: &Path, contents: &[u8]) -> Result<()> {
    let path = folder.join(source.file_name().context("no file name")?);
    let write = || -> Result<()> {
        fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        Ok(file.persist(&path)?.set_permissions(fs::Permissions::from_mode(0o644))?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
