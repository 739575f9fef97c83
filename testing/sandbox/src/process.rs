//! The sandbox's folder and child processes, and the guarantee that neither outlives it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

/// Only a failure waits this long, so it is set for a badly overloaded machine.
const PATIENCE: Duration = Duration::from_secs(120);
const INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_millis(600);

/// All that children inherit. `KUBECONFIG`, `KUBERNETES_SERVICE_HOST` and proxies would lead them elsewhere.
const INHERITED: [&str; 5] = ["PATH", "LD_LIBRARY_PATH", "RUST_LOG", "RUST_BACKTRACE", "LLVM_PROFILE_FILE"];

/// Waits for the end of its input, then kills process group `$1`, runs any teardown script and removes folder `$2`. A
/// process that is being killed may yet finish creating a file, hence the second try.
const JANITOR: &str = r#"read -r _
kill -s KILL -- "-$1"
[ ! -f "$2/teardown.sh" ] || sh "$2/teardown.sh" "$2"
rm -rf -- "$2" || { sleep 1; rm -rf -- "$2"; }"#;

/// A Unix socket's path is limited to about 100 bytes, and the agents' sockets lie below the folder.
const LONGEST_TEMP_DIR: usize = 32;

/// Owns a private folder and a process group, and ends both when it is dropped or this process dies.
///
/// The cleaning is left to a shell that waits for our end of a pipe to close. That covers a drop, Ctrl-C, SIGTERM
/// and SIGKILL alike, with no signal handler. `PDEATHSIG` would leave the folder, and fire when a mere thread ends.
pub struct Scratch {
    launcher: Launcher,
    janitor: Child,
    /// Leads the process group and lives as long as the janitor, so the group's ID cannot pass to a stranger.
    anchor: Child,
}

impl Scratch {
    pub fn create() -> Result<Self> {
        let parent = Some(std::path::absolute(env::temp_dir())?)
            .filter(|folder| folder.as_os_str().len() <= LONGEST_TEMP_DIR)
            .unwrap_or_else(|| "/tmp".into());
        let folder = tempfile::Builder::new()
            .prefix("haulout-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&parent)
            .with_context(|| format!("cannot create a folder in {}; set $TMPDIR", parent.display()))?;
        fs::create_dir(folder.path().join("logs"))?;

        let mut anchor = shell("read -r _").stdout(Stdio::null()).spawn().context("cannot start /bin/sh")?;
        let janitor = shell(JANITOR)
            .arg(anchor.id().to_string())
            .arg(folder.path())
            .stdout(anchor.stdin.take().expect("stdin is piped"))
            .spawn()
            .context("cannot start /bin/sh")?;
        let launcher = Launcher { folder: folder.keep(), group: Pid::from_child(&anchor), running: Arc::default() };
        Ok(Self { launcher, janitor, anchor })
    }

    pub fn launcher(&self) -> &Launcher {
        &self.launcher
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // `wait` first closes the janitor's input.
        let _ = self.janitor.wait();
        let _ = self.anchor.wait();
    }
}

/// A shell in a process group of its own, where a terminal's Ctrl-C does not reach it.
fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "haulout-sandbox"]).process_group(0).stdin(Stdio::piped()).stderr(Stdio::null());
    command
}

/// Starts processes that belong to a [`Scratch`].
#[derive(Clone)]
pub struct Launcher {
    folder: PathBuf,
    group: Pid,
    running: Arc<Mutex<Vec<Watched>>>,
}

struct Watched {
    name: String,
    child: Weak<Mutex<Child>>,
}

impl Launcher {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A command that sees the sandbox's folder as its home, and next to nothing of the caller's environment.
    pub fn command(&self, program: &Path) -> Command {
        let inherited = INHERITED.into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
        let mut command = Command::new(program);
        command.env_clear().envs(inherited).env("HOME", &self.folder).env("NO_COLOR", "1");
        command.current_dir(&self.folder).stdin(Stdio::null()).process_group(self.group.as_raw_pid());
        command
    }

    /// Sets the shell script that removes what lies outside the process group and the folder, which is its `$1`.
    pub fn on_teardown(&self, script: &str) -> io::Result<()> {
        fs::write(self.folder.join("teardown.sh"), script)
    }

    /// Starts a [`command`](Self::command) that should run until it is stopped. Its output goes to the log `name`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        let log = self.log(name)?;
        let child = command.stdout(log.try_clone()?).stderr(log).spawn();
        let child = child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let child = Arc::new(Mutex::new(child));
        self.running.lock().unwrap().push(Watched { name: name.to_owned(), child: Arc::downgrade(&child) });
        Ok(Process { name: name.to_owned(), child, launcher: self.clone() })
    }

    pub fn log(&self, name: &str) -> io::Result<File> {
        File::options().create(true).append(true).open(self.folder.join("logs").join(format!("{name}.log")))
    }

    /// Fails if a process has exited without being asked to.
    pub fn ensure_running(&self) -> Result<()> {
        for Watched { name, child } in self.running.lock().unwrap().iter() {
            let Some(child) = child.upgrade() else { continue };
            if let Some(status) = child.lock().unwrap().try_wait()? {
                bail!("{name} ended unexpectedly ({status})");
            }
        }
        Ok(())
    }

    /// Repeats `probe` until it finds something. Gives up at once if it fails or if a child process has died.
    pub async fn poll<T>(&self, what: &str, mut probe: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
        let found = async {
            loop {
                self.ensure_running()?;
                let began = Instant::now();
                if let Some(found) = probe().await? {
                    return Ok(found);
                }
                // On a busy machine, probes must leave the CPU to what they wait for.
                tokio::time::sleep((INTERVAL + 5 * began.elapsed()).min(LONGEST_INTERVAL)).await;
            }
        };
        let found = tokio::time::timeout(PATIENCE, found).await.with_context(|| format!("gave up after {PATIENCE:?}"));
        found.flatten().with_context(|| format!("while waiting until {what}"))
    }

    /// The last lines of every log that has any.
    pub fn log_tails(&self) -> String {
        let mut tails = String::new();
        for path in entries(self.folder.join("logs")) {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            tails += &tail(&name, &path, if name.starts_with("operator") { 40 } else { 6 });
        }
        tails
    }
}

/// What is in a folder, sorted. Nothing if it cannot be read.
pub fn entries(folder: PathBuf) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The last lines of a log, under a heading. Nothing if it is empty or absent.
pub fn tail(heading: &str, log: &Path, lines: usize) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let all: Vec<_> = text.lines().collect();
    match all.len() {
        0 => String::new(),
        count => format!("--- {heading}\n{}\n", all[count.saturating_sub(lines)..].join("\n")),
    }
}

/// A child process. Dropping it is `kill -9`.
pub struct Process {
    name: String,
    child: Arc<Mutex<Child>>,
    launcher: Launcher,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// Sends SIGTERM and waits for the process to exit.
    pub async fn terminate(self) -> Result<ExitStatus> {
        self.expect_exit();
        self.signal(Signal::TERM)?;
        let exited = async || self.exit_status();
        self.launcher.poll(&format!("{} exits on SIGTERM", self.name), exited).await
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        // The ID of a child that has been reaped may be someone else's by now.
        let mut child = self.child.lock().unwrap();
        if child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&child), signal)?;
        }
        Ok(())
    }

    pub fn exit_status(&self) -> Result<Option<ExitStatus>> {
        Ok(self.child.lock().unwrap().try_wait()?)
    }

    /// From now on, its end fails no wait.
    pub fn expect_exit(&self) {
        let this = Arc::downgrade(&self.child);
        self.launcher.running.lock().unwrap().retain(|watched| !watched.child.ptr_eq(&this));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.expect_exit();
        let mut child = self.child.lock().unwrap();
        let _ = child.kill();
        let _ = child.wait();
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn closing_the_pipe_kills_every_child_and_removes_the_folder() {
        let scratch = Scratch::create().unwrap();
        let folder = scratch.launcher().folder().to_owned();
        let mut child = scratch.launcher().command(Path::new("sleep")).arg("600").spawn().unwrap();
        drop(scratch);
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::KILL.as_raw()));
        assert!(!folder.exists());
    }

    #[tokio::test]
    async fn a_wait_ends_as_soon_as_a_process_dies() {
        let scratch = Scratch::create().unwrap();
        let launcher = scratch.launcher();
        let _process = launcher.spawn("quitter", &mut launcher.command(Path::new("false"))).unwrap();
        let error = launcher.poll("never", async || Ok(None::<()>)).await.unwrap_err();
        assert!(format!("{error:#}").contains("quitter ended unexpectedly"), "{error:#}");
    }
}
