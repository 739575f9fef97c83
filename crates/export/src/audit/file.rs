//! A log file that rotates by size: `FILE.1` is the newest backup.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::OpenOptionsExt;
use fs_err::{File, OpenOptions};

pub struct RotatingFile {
    path: PathBuf,
    limit: u64,
    backups: u8,
    /// `None` after a rotation that could not make the new file.
    file: Option<File>,
}

impl RotatingFile {
    pub fn open(path: &Path, limit: u64, backups: u8) -> io::Result<Self> {
        Ok(Self { path: path.to_owned(), limit, backups, file: Some(append_to(path)?) })
    }

    fn rotate(&self) -> io::Result<()> {
        let backup = |number: u8| self.path.with_added_extension(number.to_string());
        for number in (0..self.backups).rev() {
            let from = if number == 0 { self.path.clone() } else { backup(number) };
            match fs_err::rename(from, backup(number + 1)) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        fs_err::create_dir_all(folder)?;
    }
    OpenOptions::new().create(true).append(true).mode(0o640).open(path)
}

impl Write for RotatingFile {
    /// Takes one whole line, which is never split between files.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut file = self.file.take().map_or_else(|| append_to(&self.path), Ok)?;
        let mut length = file.metadata()?.len();
        if length > 0 && length + line.len() as u64 > self.limit {
            self.rotate()?;
            (file, length) = (append_to(&self.path)?, 0);
        }
        let file = self.file.insert(file);
        // Half a line, left by a full disk, would spoil the next one too.
        file.write_all(line).inspect_err(|_| _ = file.set_len(length))?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_lines_are_kept_whole_across_restarts() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("logs/audit.log");
        for lines in [1..=3, 4..=7] {
            let mut file = RotatingFile::open(&path, 5, 2).unwrap();
            lines.for_each(|number| file.write_all(format!("{number}\n").as_bytes()).unwrap());
        }
        let read = |name: &str| fs_err::read_to_string(path.with_file_name(name)).unwrap_or_default();
        assert_eq!(
            ["audit.log", "audit.log.1", "audit.log.2", "audit.log.3"].map(read),
            ["7\n", "5\n6\n", "3\n4\n", ""]
        );
    }
}
