//! Writes a file so that a reader, or a restart after a crash, never sees it half written.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path};

use tempfile::{Builder, NamedTempFile, PersistError};

/// Creates or replaces `path`, with mode 0600. The contents are durable on return.
///
/// The temporary file has a fixed name, so that crashes cannot accumulate copies. Only one process
/// at a time may therefore write `path`.
pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    let temporary_path = path.with_extension("new");
    fs::remove_file(&temporary_path).ok();
    let name = temporary_path.file_name().ok_or(ErrorKind::InvalidFilename)?;
    write_and_rename(path, contents, Builder::new().prefix(name).rand_bytes(0), |file| {
        file.persist(path)
    })
}

/// Creates `path`, with mode 0600, or fails with [`ErrorKind::AlreadyExists`]. Several processes may
/// race to create it.
pub fn write_new(path: &Path, contents: &[u8]) -> io::Result<()> {
    write_and_rename(path, contents, &Builder::new(), |file| file.persist_noclobber(path))
}

fn write_and_rename(
    path: &Path,
    contents: &[u8],
    temporary_file: &Builder<'_, '_>,
    rename: impl FnOnce(NamedTempFile) -> Result<File, PersistError>,
) -> io::Result<()> {
    let path = path::absolute(path)?;
    let directory = path.parent().ok_or(ErrorKind::InvalidFilename)?;
    let mut file = temporary_file.tempfile_in(directory)?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    rename(file)?;
    File::open(directory)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_replaces_the_file_and_the_leftover_of_a_crash() {
        let directory = tempfile::TempDir::new().unwrap();
        let path = directory.path().join("monitor.state");
        write_new(&path, b"first").unwrap();
        assert_eq!(write_new(&path, b"other").unwrap_err().kind(), ErrorKind::AlreadyExists);
        fs::write(path.with_extension("new"), b"partial").unwrap();

        write(&path, b"second").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"second");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }
}
