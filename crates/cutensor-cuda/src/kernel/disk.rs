//! Compiled kernels on disk, one [checked file](checked_file) for each.

use std::cmp::Reverse;
use std::fs::{self, DirEntry, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cutensor_core::{Error, ErrorKind, Result};

use crate::checked_file;

/// Past either of these, the files of a folder that were used longest ago are removed.
const MAX_FILES: usize = 4096;
const MAX_BYTES: u64 = 256 << 20;

pub(super) struct CacheFile<'a> {
    folder: &'a Path,
    path: PathBuf,
    key: String,
}

impl<'a> CacheFile<'a> {
    pub fn new(
        folder: &'a Path,
        source: &str,
        architecture: u32,
        (major, minor): (u32, u32),
    ) -> Self {
        let key = format!("sm_{architecture} NVRTC {major}.{minor}\n{source}");
        // A release of Rust may change this hash, which would only have the kernels rebuilt.
        let name = BuildHasherDefault::<DefaultHasher>::new().hash_one(&key);
        Self { folder, path: folder.join(format!("{name:016x}.kernel")), key }
    }

    /// The code, unless the file is absent, unreadable, damaged or made for another key.
    pub fn read(&self) -> Option<Vec<u8>> {
        let image = checked_file::read(&self.path, self.key.as_bytes()).ok()??;
        // Another user's file cannot be touched, and then only ages from when it was written.
        let file = File::options().write(true).open(&self.path);
        let _ = file.and_then(|file| file.set_modified(SystemTime::now()));
        Some(image)
    }

    pub fn write(&self, image: &[u8]) -> Result<()> {
        fs::create_dir_all(self.folder)
            .and_then(|()| checked_file::write(&self.path, self.key.as_bytes(), image))
            .map(|()| trim(self.folder))
            .map_err(|error| {
                let path = self.path.display();
                Error::new(
                    ErrorKind::Io,
                    format!("cannot write the kernel cache file {path}: {error}"),
                )
            })
    }
}

/// Other processes may be trimming too, so a file that cannot be read or removed is passed over.
fn trim(folder: &Path) {
    let describe = |entry: DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((Reverse(metadata.modified().ok()?), metadata.len(), entry.path()))
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut latest_first: Vec<_> = entries.filter(is_ours).filter_map(describe).collect();
    latest_first.sort_unstable();
    let mut total = 0u64;
    for (position, (_, bytes, path)) in latest_first.into_iter().enumerate() {
        total = total.saturating_add(bytes);
        if position >= MAX_FILES || total > MAX_BYTES {
            let _ = fs::remove_file(path);
        }
    }
}

/// A kernel, or what a killed process left of one. The folder may hold other files too.
fn is_ours(entry: &DirEntry) -> bool {
    let is_hash =
        |stem: &str| stem.len() == 16 && stem.bytes().all(|byte| byte.is_ascii_hexdigit());
    entry.file_name().to_str().is_some_and(|name| {
        name.strip_suffix(".kernel").is_some_and(is_hash)
            || name.starts_with(checked_file::UNFINISHED_PREFIX)
    })
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};
    use std::time::Duration;
    use std::{env, thread};

    use super::*;

    #[test]
    fn a_file_serves_only_its_own_key() {
        let folder = tempfile::tempdir().unwrap();
        let file = CacheFile::new(folder.path(), "source", 90, (13, 0));
        file.write(b"cubin").unwrap();
        for (source, architecture, version) in
            [("sourc", 90, (13, 0)), ("source", 80, (13, 0)), ("source", 90, (13, 1))]
        {
            let other = CacheFile::new(folder.path(), source, architecture, version);
            assert_ne!(other.path, file.path);
            fs::copy(&file.path, &other.path).unwrap();
            assert_eq!(other.read(), None);
        }
    }

    #[test]
    fn a_file_of_the_first_release_is_read() {
        let released = "/../../tests/released/kernels/25f18e0eede80016.kernel";
        let bytes = fs::read(format!("{}{released}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        // A checksum and the lengths of the code and the key come first.
        let key_length = u64::from_le_bytes(*bytes[12..].first_chunk().unwrap());
        let (key, code) = bytes[20..].split_at(key_length as usize);
        let source = str::from_utf8(key).unwrap().strip_prefix("sm_90 NVRTC 13.0\n").unwrap();
        let folder = tempfile::tempdir().unwrap();
        let file = CacheFile::new(folder.path(), source, 90, (13, 0));
        fs::write(&file.path, &bytes).unwrap();
        assert_eq!(file.read().unwrap(), code);
    }

    /// Makes a file of no real size, last used `second` seconds into 1970.
    fn plant(path: &Path, bytes: u64, second: u64) {
        let file = File::create(path).unwrap();
        file.set_len(bytes).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
    }

    #[test]
    fn a_full_folder_loses_the_kernels_used_longest_ago_and_nothing_else() {
        for (count, bytes) in [(MAX_FILES as u64 - 1, 0), (3, MAX_BYTES / 3)] {
            let folder = tempfile::tempdir().unwrap();
            let path = |name: &str| folder.path().join(name);
            let [old, new] =
                ["old", "new"].map(|source| CacheFile::new(folder.path(), source, 90, (13, 0)));
            old.write(b"cubin").unwrap();
            let file = File::options().write(true).open(&old.path).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
            let unfinished = path(&format!("{}abc", checked_file::UNFINISHED_PREFIX));
            plant(&unfinished, 0, 0);
            plant(&path("notes.kernel"), MAX_BYTES, 0);
            let kernel = |second: u64| path(&format!("{second:016x}.kernel"));
            (1..=count).for_each(|second| plant(&kernel(second), bytes, second));

            old.read().unwrap();
            new.write(b"cubin").unwrap();
            assert!(!unfinished.exists() && !kernel(1).exists());
            for kept in [old.path, new.path, kernel(2), path("notes.kernel")] {
                assert!(kept.exists(), "{}", kept.display());
            }
        }
    }

    /// Runs again in child processes, which race to make the folder and to replace its one file.
    #[test]
    fn processes_and_threads_never_see_a_file_half_written() {
        const FOLDER: &str = "CUTENSOR_TEST_SHARED_FOLDER";
        let cubin = vec![7; 1 << 16];
        if let Some(folder) = env::var_os(FOLDER) {
            let file = CacheFile::new(Path::new(&folder), "source", 90, (13, 0));
            let rewrite = || {
                for _ in 0..50 {
                    file.write(&cubin).unwrap();
                    assert!(file.read().as_ref() == Some(&cubin));
                }
            };
            return thread::scope(|scope| {
                scope.spawn(rewrite);
                rewrite();
            });
        }
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("not/yet/made");
        let children = [(); 3].map(|()| {
            let mut child = Command::new(env::current_exe().unwrap());
            child.args([thread::current().name().unwrap(), "--exact"]).env(FOLDER, &folder);
            child.stdout(Stdio::piped()).spawn().unwrap()
        });
        for output in children.map(|child| child.wait_with_output().unwrap()) {
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        }
        assert!(CacheFile::new(&folder, "source", 90, (13, 0)).read() == Some(cubin));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
