//! A folder with the stand-in driver of `cuda.c`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use haulout_load::{Error, Options, Outcome, Report};
use tempfile::TempDir;

static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    compile(&["-O2", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/load/cuda.c"), "-ldl", "-lm", "-lpthread"])
});

pub fn compile(arguments: &[&str]) -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    let output = folder.path().join("library.so");
    let status = Command::new("cc").args(["-shared", "-fPIC"]).args(arguments).arg("-o").arg(&output).status();
    assert!(status.expect("these tests need a C compiler").success());
    fs::read(output).unwrap()
}

pub struct Machine {
    folder: TempDir,
    pub options: Options,
}

impl Machine {
    /// Each has its own copy of the library, and so its own state.
    pub fn new(settings: &str) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let options = Options { duration: Duration::ZERO, is_shared: false, libraries: Vec::new() };
        let mut machine = Self { folder, options };
        machine.options.libraries = vec![machine.write("libcuda.so.570.86.15", &*LIBRARY)];
        machine.write("cuda.conf", settings);
        machine
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    /// Also checks that everything was freed.
    pub fn run(&self) -> Result<Report, Error> {
        let result = haulout_load::run(&self.options);
        assert_eq!(fs::read_to_string(self.folder.path().join("cuda.held")).unwrap(), "0", "{result:?}");
        result
    }

    pub fn first_outcome(&self) -> Outcome {
        self.run().unwrap().gpus.remove(0).outcome
    }
}
