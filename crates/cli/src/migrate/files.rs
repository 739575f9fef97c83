//! Loads what the user names. This is the crate's only I/O.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::migrate::source;

const MAX_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 256;

/// A file's text, with LF line ends.
#[derive(Clone, Debug)]
pub struct File {
    pub path: PathBuf,
    pub text: String,
    /// Whether the user named it, and so expects it to be used.
    pub is_named: bool,
}

/// Reads files with the templates that they name, the files directly in folders, and standard input for `-`.
pub fn read(paths: &[PathBuf]) -> Result<Vec<File>, String> {
    let mut files = Vec::new();
    for path in paths {
        if path == Path::new("-") {
            files.push(load(Path::new("standard input"), Ok(io::stdin()), true)?);
        } else if path.is_dir() {
            for path in list(path)? {
                files.push(load(&path, fs::File::open(&path), false)?);
            }
        } else {
            files.push(load(path, fs::File::open(path), true)?);
        }
    }
    let templates = files.iter().flat_map(|file| source::templates(file).map(|name| file.path.with_file_name(name)));
    for path in templates.collect::<Vec<_>>() {
        if path.is_file() && !files.iter().any(|file| file.path == path) {
            files.push(load(&path, fs::File::open(&path), false)?);
        }
    }
    Ok(files)
}

fn list(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(|error| unreadable(folder, &error))?;
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    paths.retain(|path| path.is_file() && !is_hidden(path) && source::syntax(path).is_some());
    paths.sort();
    match paths.len() {
        1..=MAX_FILES => Ok(paths),
        0 => Err(format!("{} holds no TOML, INI, YAML or JSON file; name the folders that do", folder.display())),
        _ => Err(format!("{} holds more than {MAX_FILES} files; name those with the settings", folder.display())),
    }
}

fn load(path: &Path, reader: io::Result<impl Read>, is_named: bool) -> Result<File, String> {
    let mut bytes = Vec::new();
    let length = reader.and_then(|reader| reader.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if length.map_err(|error| unreadable(path, &error))? as u64 > MAX_BYTES {
        return Err(format!("{} is larger than 16 MiB; give only NVSentinel's settings", path.display()));
    }
    // A byte order mark selects UTF-16, which PowerShell's `>` writes.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(format!("{} is not UTF-8 text; save it as UTF-8", path.display()));
    }
    Ok(File { path: path.to_owned(), text: text.replace("\r\n", "\n"), is_named })
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}; check the path", path.display())
}
