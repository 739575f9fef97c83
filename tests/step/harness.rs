//! A stand-in for a work pod: a scratch root for the container, with another for the host at its `/root`.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const HAULOUT: &str = env!("CARGO_BIN_EXE_haulout");
pub const STATE: &str = "/var/lib/skyhook/fleet";
pub const LOGS: &str = "/var/log/skyhook/fleet";
pub const DRIVER: &str = "/run/nvidia/driver";
pub const UID: &str = "0b5c1f1e-7a52-4c0e-9d0a-3f6f1f0c2b11";

/// The options with which `unshare` may change root here: in a user namespace, or else as root.
static UNSHARE: LazyLock<Option<&[&str]>> = LazyLock::new(|| {
    let works = |options| Command::new("unshare").args(options).args(["--root=/", "true"]).output();
    [&["-Ur"][..], &[]].into_iter().find(|options| works(*options).is_ok_and(|output| output.status.success()))
});

/// A step that is safe to repeat, with `changes` laid over it.
pub fn step(path: &str, changes: Value) -> Value {
    let mut step = json!({
        "name": path.replace('/', "-"), "path": path, "arguments": [], "returncodes": [0],
        "on_host": true, "idempotence": true, "upgrade_step": false,
    });
    step.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    step
}

pub fn config(modes: Value) -> Value {
    json!({
        "schema_version": "v1", "package_name": "image_name", "package_version": "2.0.0",
        "expected_config_files": [], "modes": modes,
    })
}

pub struct Pod {
    container: TempDir,
}

impl Pod {
    pub fn new() -> Option<Self> {
        if UNSHARE.is_none() {
            haulout_sandbox::skip_outside_ci("changing root needs `unshare` with user namespaces, or root");
            return None;
        }
        // Beside the binary, so that it can be linked and not copied.
        let pod = Self { container: TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap() };
        let container = pod.container.path();
        install(container, Path::new(HAULOUT), "haulout");
        install(container, Path::new("/bin/sh"), "bin/sh");
        for tool in ["sh", "cat", "cp", "mkdir", "rm", "tr"] {
            let found = ["/bin", "/usr/bin"].map(|dir| Path::new(dir).join(tool)).into_iter().find(|p| p.exists());
            install(&pod.host("/"), &found.unwrap(), &format!("bin/{tool}"));
        }
        put(&container.join("dev/termination-log"), "");
        put(&container.join("dev/null"), "");
        pod.write("/dev/null", "");
        mknodat(CWD, pod.host("/gate"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        Some(pod)
    }

    pub fn container(&self, path: &str) -> PathBuf {
        self.container.path().join(path.trim_start_matches('/'))
    }

    pub fn host(&self, path: &str) -> PathBuf {
        self.container(&format!("root/{path}"))
    }

    pub fn write(&self, path: &str, content: &str) {
        put(&self.host(path), content);
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.host(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn has(&self, path: &str) -> bool {
        self.host(path).exists()
    }

    pub fn list(&self, path: &str) -> Vec<String> {
        let entries = fs::read_dir(self.host(path)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Gives the host a stand-in for a program.
    pub fn tool(&self, name: &str, script: &str) {
        self.program(&format!("/usr/sbin/{name}"), script);
    }

    /// Gives the host a driver container's root, with a stand-in for one of its programs.
    pub fn driver_tool(&self, name: &str, script: &str) {
        install(&self.host(DRIVER), Path::new("/bin/sh"), "bin/sh");
        self.write(&format!("{DRIVER}/dev/null"), "");
        fs::create_dir_all(self.host(&format!("{DRIVER}/var/tmp"))).unwrap();
        self.program(&format!("{DRIVER}/usr/bin/{name}"), script);
    }

    fn program(&self, path: &str, script: &str) {
        self.write(path, &format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(self.host(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Lets a script that reads `/gate` go on.
    pub fn open_gate(&self) {
        fs::write(self.host("/gate"), "\n").unwrap();
    }

    /// An empty package directory, as the rollout's package `name` has in `generation`.
    pub fn directory(&self, name: &str, generation: u32) -> Package<'_> {
        let dir = format!("{STATE}/{name}-2.0.0-{UID}-{generation}");
        fs::create_dir_all(self.host(&dir)).unwrap();
        Package { pod: self, dir, id: format!("fleet-{UID}-{generation}_{name}_2.0.0") }
    }

    /// A package whose `run.sh` is `script`. A mode with no check is given one that passes.
    pub fn package(&self, name: &str, mut modes: Value, script: &str) -> Package<'_> {
        let all = modes.as_object_mut().unwrap();
        for mode in Vec::from_iter(all.keys().filter(|mode| !mode.ends_with("-check")).cloned()) {
            all.entry(format!("{mode}-check")).or_insert(json!([step("pass.sh", json!({}))]));
        }
        let package = self.directory(name, 2);
        package.write("config.json", &config(modes).to_string());
        package.script("pass.sh", "");
        package.script("run.sh", script);
        package
    }

    pub fn runner(&self, arguments: &[&str]) -> Runner<'_> {
        let mut command = Command::new("unshare");
        command.args(UNSHARE.unwrap()).arg("--root").arg(self.container.path()).args(["/haulout", "step"]);
        command.args(arguments).env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        Runner { pod: self, command }
    }
}

fn put(path: &Path, content: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Puts a program into `root`, with the libraries that it needs.
fn install(root: &Path, program: &Path, name: &str) {
    let needs = String::from_utf8(Command::new("ldd").arg(program).output().unwrap().stdout).unwrap();
    let libraries = needs.split_whitespace().filter_map(|word| Some((Path::new(word), word.strip_prefix('/')?)));
    for (source, name) in libraries.chain([(program, name)]) {
        let target = root.join(name);
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        if !target.exists() && (source != Path::new(HAULOUT) || fs::hard_link(source, &target).is_err()) {
            // By another process: a fork of ours could hold the file open for writing, and it would not start.
            assert!(Command::new("cp").arg(source).arg(target).status().unwrap().success());
        }
    }
}

pub struct Package<'a> {
    pod: &'a Pod,
    pub dir: String,
    id: String,
}

impl<'a> Package<'a> {
    pub fn write(&self, path: &str, content: &str) {
        self.pod.write(&format!("{}/{path}", self.dir), content);
    }

    /// Not executable: that is for the runner to see to.
    pub fn script(&self, path: &str, script: &str) {
        self.write(&format!("skyhook_dir/{path}"), &format!("#!/bin/sh\n{script}\n"));
    }

    pub fn mode(&self, mode: &str) -> Runner<'a> {
        let runner = self.pod.runner(&[mode, "/root", &self.dir]);
        runner.env("SKYHOOK_RESOURCE_ID", &self.id).env("SKYHOOK_ROOT_DIR", STATE).env("SKYHOOK_LOG_DIR", LOGS)
    }

    /// Runs a mode and its check, which must pass, and gives what the steps printed.
    pub fn stage(&self, mode: &str) -> String {
        self.mode(mode).passes() + &self.mode(&format!("{mode}-check")).passes()
    }
}

pub struct Runner<'a> {
    pod: &'a Pod,
    command: Command,
}

impl<'a> Runner<'a> {
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn start(mut self) -> Running<'a> {
        let mut child = self.command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Running { pod: self.pod, output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// What the steps printed.
    #[track_caller]
    pub fn passes(self) -> String {
        let ended = self.start().end();
        assert_eq!(ended.code, 0, "{ended:?}");
        ended.output
    }

    /// Fails with a termination message that has all of `words`, and fits in a status. Gives what the steps printed.
    #[track_caller]
    pub fn fails(self, words: &[&str]) -> String {
        let ended = self.start().end();
        assert_eq!(ended.code, 1, "{ended:?}");
        assert!(words.iter().all(|word| ended.message.contains(word)), "{words:?} are not in {ended:?}");
        assert!(ended.notes.contains(&ended.message) && ended.message.chars().count() < 420, "{ended:?}");
        ended.output
    }
}

pub struct Running<'a> {
    pod: &'a Pod,
    child: Child,
    output: BufReader<ChildStdout>,
}

#[derive(Debug)]
pub struct Ended {
    pub code: i32,
    pub output: String,
    /// The runner's own words.
    pub notes: String,
    pub message: String,
}

impl Running<'_> {
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }

    pub fn end(mut self) -> Ended {
        let mut output = Vec::new();
        self.output.read_to_end(&mut output).unwrap();
        let rest = self.child.wait_with_output().unwrap();
        Ended {
            code: rest.status.code().unwrap(),
            output: String::from_utf8_lossy(&output).into_owned(),
            notes: String::from_utf8_lossy(&rest.stderr).into_owned(),
            message: fs::read_to_string(self.pod.container("/dev/termination-log")).unwrap_or_default(),
        }
    }
}
