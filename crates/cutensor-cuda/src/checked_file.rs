//! Cache files that are replaced atomically, and read back only if whole and for the same key.

use std::io::{self, Read, Write};
use std::path::Path;
use std::{fs, path};

/// How the name of a file starts while it is being written.
pub(crate) const UNFINISHED_PREFIX: &str = ".cutensor-unfinished-";

/// What comes before the contents: a checksum of them, their length, and the key.
fn heading(key: &[u8], contents: &[u8]) -> Vec<u8> {
    let checksum = crc32fast::hash(contents).to_le_bytes();
    let [length, key_length] = [contents.len(), key.len()].map(|len| (len as u64).to_le_bytes());
    [&checksum[..], &length, &key_length, key].concat()
}

/// Replaces the file at `path`, whole or not at all.
pub(crate) fn write(path: &Path, key: &[u8], contents: &[u8]) -> io::Result<()> {
    let path = path::absolute(path)?;
    // A temporary file is private by default, and other users' processes may share the cache.
    let mut file = tempfile::Builder::new()
        .prefix(UNFINISHED_PREFIX)
        .make_in(path.parent().unwrap_or(&path), |name| fs::File::create_new(name))?;
    file.write_all(&heading(key, contents))?;
    file.write_all(contents)?;
    file.persist(&path)?;
    Ok(())
}

/// The contents, or `None` if the file is missing, cut, corrupt or written under another key.
pub(crate) fn read(path: &Path, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut file = match fs::File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    // The key comes first, so that some other file, however large, is not read to its end.
    let (mut found, mut contents) = (Vec::new(), Vec::new());
    (&mut file).take(heading(key, &[]).len() as u64).read_to_end(&mut found)?;
    if !found.ends_with(key) {
        return Ok(None);
    }
    file.read_to_end(&mut contents)?;
    Ok((found == heading(key, &contents)).then_some(contents))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_has_the_permissions_of_any_other() {
        let folder = tempfile::tempdir().unwrap();
        let [cache, plain] = ["cache", "plain"].map(|name| folder.path().join(name));
        write(&cache, b"key", b"contents").unwrap();
        fs::write(&plain, b"contents").unwrap();
        let [cache, plain] = [cache, plain].map(|path| path.metadata().unwrap().permissions());
        assert_eq!(cache, plain);
    }

    #[test]
    #[cfg(unix)]
    fn an_endless_file_is_not_read_to_its_end() {
        assert_eq!(read(Path::new("/dev/zero"), b"key").unwrap(), None);
    }

    #[test]
    fn only_the_whole_file_under_its_own_key_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("cache");
        assert_eq!(read(&path, b"key").unwrap(), None);
        write(&path, b"key", b"contents").unwrap();
        assert_eq!(read(&path, b"key").unwrap().unwrap(), b"contents");
        assert_eq!(read(&path, b"ke").unwrap(), None);

        let whole = fs::read(&path).unwrap();
        for position in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[position] ^= 1;
            for damaged in [&whole[..position], &flipped] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(read(&path, b"key").unwrap(), None, "at byte {position}");
            }
        }
    }
}
