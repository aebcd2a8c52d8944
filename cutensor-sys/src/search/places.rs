//! The places in which a library may be, in the order of the search.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{self, Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use super::{Component, Location, Origin};

pub(super) const LIBRARY_PATH: &str = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };

/// The sets of wheels in `target/nvidia` that are meant to be loaded.
const FETCHED_SETS: [&str; 3] = ["cutensor", "nvrtc", "nccl"];

/// Where a wheel's package, or an installation, keeps its libraries.
const LIBRARY_FOLDERS: &[&str] = if cfg!(windows) {
    &["bin", "bin/x64", "bin/x86_64", "lib", "Library/bin"]
} else {
    &["lib", "lib64", "lib/13", "lib/12"]
};

/// The package folders of the Python interpreter that has loaded this code, if one has.
static INTERPRETER_FOLDERS: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Has the search take wheels from these folders before any others. A virtual environment that was
/// not activated shows in no variable, so the Python package passes its interpreter's.
#[doc(hidden)]
pub fn prefer_wheels_in(folders: Vec<PathBuf>) {
    INTERPRETER_FOLDERS.get_or_init(|| folders);
}

/// Somewhere to look.
#[derive(Debug, PartialEq)]
pub(super) enum Place {
    File(Location),
    Folder(Location),
    /// Wherever the dynamic loader finds a bare name.
    Loader,
}

impl Place {
    /// A file or folder that the user chose.
    pub fn chosen(path: PathBuf, origin: Origin) -> Self {
        // The dynamic loader would search for a relative name, and might find another file.
        let path = path::absolute(&path).unwrap_or(path);
        let place = if path.is_dir() { Self::Folder } else { Self::File };
        place(Location { path, origin })
    }

    pub fn location(&self) -> Location {
        match self {
            Self::File(location) | Self::Folder(location) => location.clone(),
            Self::Loader => Location { path: PathBuf::new(), origin: Origin::System },
        }
    }

    /// What there is to open here, for a library with these file names.
    pub fn candidates(&self, files: &[&str]) -> Vec<Location> {
        let place = self.location();
        let mut candidates: Vec<_> = match self {
            Self::File(_) => vec![place],
            _ => (files.iter())
                .map(|file| Location { path: place.path.join(file), ..place })
                .collect(),
        };
        candidates.retain(|candidate| *self == Self::Loader || candidate.path.is_file());
        candidates
    }
}

/// What the search depends on, apart from the file system.
pub(super) struct Environment {
    variables: HashMap<OsString, OsString>,
    program: Option<PathBuf>,
}

impl Environment {
    pub fn of_process() -> Self {
        // Windows ignores the case of names, and spells one of them `Path`.
        let spell = |name: OsString| {
            if cfg!(windows) { name.to_ascii_uppercase() } else { name }
        };
        Self {
            variables: env::vars_os().map(|(name, value)| (spell(name), value)).collect(),
            program: env::current_exe().ok(),
        }
    }

    /// The path in a variable, unless it is unset or empty.
    pub fn path(&self, variable: &str) -> Option<PathBuf> {
        let value = self.variables.get(OsStr::new(variable))?;
        (!value.is_empty()).then(|| value.into())
    }

    /// The paths in a list such as `PATH`. An empty entry is not taken for the current folder.
    fn paths(&self, variable: &str) -> Vec<PathBuf> {
        let list = self.path(variable).unwrap_or_default();
        env::split_paths(&list).filter_map(|entry| path::absolute(entry).ok()).collect()
    }

    /// Every existing place in which `component` may be, best first.
    pub fn places(&self, component: &Component) -> Vec<Place> {
        if let Some(program) = component.program {
            return self.places_beside(program);
        }
        if component.packages.is_empty() {
            return vec![Place::Loader];
        }
        let toolkits = ["CUTENSOR_ROOT", "CUDA_HOME", "CUDA_PATH"].map(|name| self.path(name));
        let mut places = Vec::new();
        add(&mut places, Origin::LibraryPath, self.paths(LIBRARY_PATH));
        add(&mut places, Origin::TargetFolder, wheel_folders(self.fetched_sets(), component));
        add(&mut places, Origin::Wheel, wheel_folders(self.site_packages(), component));
        add(&mut places, Origin::Conda, library_folders(self.path("CONDA_PREFIX")));
        add(&mut places, Origin::System, library_folders(toolkits.into_iter().flatten()));
        places.push(Place::Loader);
        add(&mut places, Origin::System, installation_folders());
        places
    }

    /// The places of a library that is installed in `lib`, with `program` in `bin`, as MPI's wheels are.
    fn places_beside(&self, program: &str) -> Vec<Place> {
        let on_path = self.paths("PATH").into_iter().filter(|bin| bin.join(program).is_file());
        let prefixes = on_path.filter_map(|bin| Some(bin.parent()?.into()));
        let mut places = Vec::new();
        add(&mut places, Origin::LibraryPath, self.paths(LIBRARY_PATH));
        add(&mut places, Origin::Wheel, library_folders(self.path("VIRTUAL_ENV")));
        add(&mut places, Origin::Conda, library_folders(self.path("CONDA_PREFIX")));
        add(&mut places, Origin::System, library_folders(prefixes));
        places.push(Place::Loader);
        places
    }

    /// The fetched wheels in the target folder from which the program runs.
    fn fetched_sets(&self) -> Vec<PathBuf> {
        // Programs are in TARGET/[TRIPLE/]PROFILE/[deps/], and Cargo keeps a lock in PROFILE.
        let mut near_program = self.program.iter().flat_map(|path| path.ancestors().take(3));
        let profile = near_program.find(|folder| folder.join(".cargo-lock").is_file());
        let Some(mut target) = profile.and_then(Path::parent) else {
            return Vec::new();
        };
        let is_triple = |name: &OsStr| name.to_string_lossy().starts_with(env::consts::ARCH);
        if target.file_name().is_some_and(is_triple) {
            target = target.parent().unwrap_or(target);
        }
        FETCHED_SETS.map(|set| target.join("nvidia").join(set)).into()
    }

    /// Python's package folders, worked out without starting Python.
    fn site_packages(&self) -> Vec<PathBuf> {
        let in_home = |folder| self.path("HOME").map(|home| home.join(folder));
        let mut prefixes = Vec::new();
        prefixes.extend(self.path("VIRTUAL_ENV"));
        prefixes.extend(self.path("CONDA_PREFIX"));
        prefixes.extend(self.path("PYTHONUSERBASE").or_else(|| in_home(".local")));
        prefixes.extend(self.path("APPDATA").map(|data| data.join("Python")));
        prefixes.extend(self.paths("PATH").iter().filter_map(|bin| Some(bin.parent()?.into())));
        if let Some(pyenv) = self.path("PYENV_ROOT").or_else(|| in_home(".pyenv")) {
            prefixes.extend(entries_starting_with(&pyenv.join("versions"), ""));
        }

        let mut folders = INTERPRETER_FOLDERS.get().cloned().unwrap_or_default();
        folders.extend(self.paths("PYTHONPATH"));
        for prefix in prefixes {
            folders.push(prefix.join("Lib/site-packages"));
            // On Windows, the user's own packages.
            let versions = entries_starting_with(&prefix, "Python3");
            folders.extend(versions.iter().map(|python| python.join("site-packages")));
            for lib in ["lib", "lib64"] {
                for python in entries_starting_with(&prefix.join(lib), "python3") {
                    folders
                        .extend(["site-packages", "dist-packages"].map(|name| python.join(name)));
                }
            }
        }
        folders
    }
}

/// Where a dependency is if it was installed together with the library at `location`.
pub(super) fn beside(location: &Location, dependency: &Component) -> Vec<Place> {
    let mut places = Vec::new();
    if location.path.is_absolute() {
        // A wheel's library is SITE/cutensor/lib/FILE.
        let [folder, site] = [1, 3].map(|up| location.path.ancestors().nth(up).map(Path::to_owned));
        let site = site.filter(|site| location.path.starts_with(site.join("cutensor")));
        add(&mut places, location.origin, folder);
        add(&mut places, location.origin, wheel_folders(site, dependency));
    }
    places
}

/// The entries of a folder whose names start with `prefix`, in a fixed order.
pub(super) fn entries_starting_with(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let mut entries: Vec<_> = (fs::read_dir(folder).into_iter().flatten().flatten())
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    entries.sort();
    entries
}

/// Appends those of `folders` that exist and are new.
fn add(places: &mut Vec<Place>, origin: Origin, folders: impl IntoIterator<Item = PathBuf>) {
    for path in folders {
        // This gives it the system's own separators, which `LoadLibrary` asks for.
        let path: PathBuf = path.components().collect();
        if path.is_dir() && places.iter().all(|place| place.location().path != path) {
            places.push(Place::Folder(Location { path, origin }));
        }
    }
}

fn library_folders(roots: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let within = |root: PathBuf| LIBRARY_FOLDERS.iter().map(move |folder| root.join(folder));
    roots.into_iter().flat_map(within).collect()
}

fn wheel_folders(sites: impl IntoIterator<Item = PathBuf>, component: &Component) -> Vec<PathBuf> {
    let within = |site: PathBuf| component.packages.iter().map(move |package| site.join(package));
    library_folders(sites.into_iter().flat_map(within))
}

/// Where NVIDIA's Linux packages put libraries without always telling the dynamic loader.
fn installation_folders() -> [PathBuf; 5] {
    let debian = format!("/usr/lib/{}-linux-gnu/libcutensor", env::consts::ARCH);
    let [debian, red_hat] = [debian.as_str(), "/usr/lib64/libcutensor"].map(Path::new);
    let toolkit = PathBuf::from("/usr/local/cuda/lib64");
    [debian.join("13"), red_hat.join("13"), debian.join("12"), red_hat.join("12"), toolkit]
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::search::{CUTENSOR, DRIVER, MPI, NVRTC};

    /// The folders that the search visits in a tree of `folders`, relative to that tree.
    fn search(
        component: &Component,
        folders: &[&str],
        variables: &[(&str, &str)],
        program: &str,
    ) -> Vec<(String, Origin)> {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        for folder in folders {
            fs::create_dir_all(root.join(folder)).unwrap();
            if folder.ends_with("debug") {
                fs::write(root.join(folder).join(".cargo-lock"), "").unwrap();
            }
        }
        let variables = variables.iter().map(|(name, path)| (name.into(), root.join(path).into()));
        let environment =
            Environment { variables: variables.collect(), program: Some(root.join(program)) };
        let relative = |Location { path, origin }| {
            Some((path.strip_prefix(root).ok()?.to_str()?.to_owned(), origin))
        };
        environment.places(component).iter().map(Place::location).filter_map(relative).collect()
    }

    #[test]
    fn places_come_in_the_documented_order() {
        let expected = [
            ("links", Origin::LibraryPath),
            ("target/nvidia/cutensor/cutensor/lib", Origin::TargetFolder),
            ("extra/cutensor/lib", Origin::Wheel),
            ("venv/lib/python3.12/site-packages/cutensor/lib", Origin::Wheel),
            ("conda/lib/python3.11/site-packages/cutensor/lib", Origin::Wheel),
            ("home/.local/lib/python3.10/site-packages/cutensor/lib", Origin::Wheel),
            ("local/lib/python3.13/dist-packages/cutensor/lib", Origin::Wheel),
            ("home/.pyenv/versions/3.9.1/lib/python3.9/site-packages/cutensor/lib", Origin::Wheel),
            ("conda/lib", Origin::Conda),
            ("archive/lib", Origin::System),
            ("archive/lib/12", Origin::System),
        ];
        let mut folders = expected.map(|(folder, _)| folder).to_vec();
        folders.extend(["target/debug", "target/nvidia/cutensor-2.3/cutensor/lib"]);
        let variables = [
            ("LD_LIBRARY_PATH", "links"),
            ("PYTHONPATH", "extra"),
            ("VIRTUAL_ENV", "venv"),
            ("CONDA_PREFIX", "conda"),
            ("HOME", "home"),
            ("PATH", "local/bin"),
            ("CUTENSOR_ROOT", "archive"),
        ];
        assert_eq!(
            search(&CUTENSOR, &folders, &variables, "target/debug/deps/program"),
            expected.map(|(folder, origin)| (folder.to_owned(), origin))
        );
    }

    #[test]
    fn fetched_wheels_serve_only_programs_in_their_target_folder() {
        let cross = format!("target/{}-unknown-linux-gnu/debug", env::consts::ARCH);
        let folders = ["target/nvidia/nvrtc/nvidia/cu13/lib", "target/debug", &cross];
        for (program, found) in [
            ("target/debug/program", 1),
            ("target/debug/examples/program", 1),
            (&format!("{cross}/deps/program"), 1),
            ("target/elsewhere/program", 0),
        ] {
            assert_eq!(search(&NVRTC, &folders, &[], program).len(), found, "{program}");
        }
    }

    #[test]
    fn a_windows_users_own_wheels_are_found() {
        let folder = "roaming/Python/Python313/site-packages/cutensor/lib";
        let found = search(&CUTENSOR, &[folder], &[("APPDATA", "roaming")], "program");
        assert_eq!(found, [(folder.to_owned(), Origin::Wheel)]);
    }

    #[test]
    fn mpi_is_in_the_environments_own_library_folder() {
        let expected = [
            ("links", Origin::LibraryPath),
            ("venv/lib", Origin::Wheel),
            ("conda/lib", Origin::Conda),
        ];
        let variables = [
            ("LD_LIBRARY_PATH", "links"),
            ("VIRTUAL_ENV", "venv"),
            ("CONDA_PREFIX", "conda"),
            ("PATH", "no-launcher/bin"),
        ];
        let folders = ["links", "venv/lib", "conda/lib", "no-launcher/bin", "no-launcher/lib"];
        assert_eq!(
            search(&MPI, &folders, &variables, "program"),
            expected.map(|(folder, origin)| (folder.to_owned(), origin))
        );
    }

    #[test]
    fn the_driver_is_left_to_the_dynamic_loader() {
        assert_eq!(Environment::of_process().places(&DRIVER), [Place::Loader]);
    }

    #[test]
    fn an_empty_list_entry_is_not_the_current_folder() {
        let variables = HashMap::from([("LD_LIBRARY_PATH".into(), ":/a::/b:".into())]);
        let environment = Environment { variables, program: None };
        assert_eq!(environment.paths("LD_LIBRARY_PATH"), ["/a", "/b"].map(PathBuf::from));
    }
}
