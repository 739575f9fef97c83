//! The parts of a collection. Each has a time limit, since tools hang on the very faults that they are run for.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::host::{Host, Stop};
use crate::say;
use crate::tool::Tool;

const KERNEL_LOG_LIMIT: Duration = Duration::from_secs(20);
const REPORT_LIMIT: Duration = Duration::from_secs(240);
const POLL: Duration = Duration::from_millis(10);

pub struct Collector<'a> {
    pub host: &'a Host,
    pub stop: &'a Stop,
    pub folder: &'a Path,
    /// The node and the time, as files' names have them.
    pub label: String,
}

/// Adds the files that it made. A part that fails may still have made one worth reading.
pub type Part = fn(&Collector, &mut Vec<PathBuf>) -> Result<()>;

pub fn kernel_log(collector: &Collector, files: &mut Vec<PathBuf>) -> Result<()> {
    let path = collector.folder.join(format!("kernel-{}.log", collector.label));
    // The journal reaches further back than the kernel's ring, but not every host has one.
    let sources: [(_, &[&str]); 2] =
        [("journalctl", &["--dmesg", "--quiet", "--no-pager", "--output=short-iso", "--lines=200000"]), ("dmesg", &[])];
    let mut failure = anyhow!("the host has neither journalctl nor dmesg");
    for (name, arguments) in sources {
        let Some(tool) = Tool::of_host(collector.host, name) else { continue };
        let output = fs_err::File::create(&path)?.into_parts().0;
        match collector.run(&tool, arguments, output.into(), KERNEL_LOG_LIMIT) {
            Ok(()) if fs_err::metadata(&path)?.len() > 0 => {
                files.push(path);
                return Ok(());
            }
            Ok(()) => failure = anyhow!("`{name}` printed no kernel log"),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

pub fn bug_report(collector: &Collector, files: &mut Vec<PathBuf>) -> Result<()> {
    let Some(tool) = Tool::of_driver(collector.host, "nvidia-bug-report.sh") else {
        say("no nvidia-bug-report.sh was found, so there is no bug report");
        return Ok(());
    };
    // The script adds .gz, where it has gzip.
    let arguments = |to| vec!["--output-file".to_owned(), format!("{to}/nvidia-bug-report-{}.log", collector.label)];
    collector.report(&tool, arguments, "nvidia-bug-report-", files)
}

pub fn sos_report(collector: &Collector, files: &mut Vec<PathBuf>) -> Result<()> {
    let Some(tool) = ["sos", "sosreport"].into_iter().find_map(|name| Tool::of_host(collector.host, name)) else {
        say("the host has no sos, so there is no sos report");
        return Ok(());
    };
    let subcommand = (tool.name == "sos").then(|| "report".to_owned());
    let arguments = |to| subcommand.into_iter().chain(["--batch".to_owned(), format!("--tmp-dir={to}")]).collect();
    collector.report(&tool, arguments, "sosreport-", files)
}

impl Collector<'_> {
    /// Gives the tool a scratch folder inside its own root, and keeps the files there that start with `prefix`.
    fn report(
        &self,
        tool: &Tool,
        arguments: impl FnOnce(String) -> Vec<String>,
        prefix: &str,
        files: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let parent = if tool.root() == Path::new("/") { self.folder.to_owned() } else { tool.root().join("var/tmp") };
        let scratch = tempfile::tempdir_in(parent).with_context(|| format!("`{}` has nowhere to write", tool.name))?;
        let arguments = arguments(Path::new("/").join(scratch.path().strip_prefix(tool.root())?).display().to_string());
        let ran = self.run(tool, &Vec::from_iter(arguments.iter().map(String::as_str)), Stdio::inherit(), REPORT_LIMIT);
        for entry in fs_err::read_dir(scratch.path())? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if entry.file_type()?.is_file() && name.starts_with(prefix) {
                let kept = self.folder.join(name);
                fs_err::rename(entry.path(), &kept).or_else(|_| fs_err::copy(entry.path(), &kept).map(drop))?;
                files.push(kept);
            }
        }
        ran?;
        ensure!(!files.is_empty(), "`{}` wrote no report", tool.name);
        Ok(())
    }

    fn run(&self, tool: &Tool, arguments: &[&str], output: Stdio, limit: Duration) -> Result<()> {
        let deadline = Instant::now() + limit;
        let is_over = || self.stop.is_requested() || Instant::now() > deadline;
        let status = tool.run(arguments, |command| run_until(command, output, is_over))?;
        let status = status.with_context(|| format!("`{}` did not end within {limit:?}", tool.name))?;
        ensure!(status.success(), "`{}` ended with {status}", tool.name);
        Ok(())
    }
}

/// `None` if it was given up. It is then killed but not awaited: a process that is stuck in the driver never ends.
fn run_until(mut command: Command, output: Stdio, is_over: impl Fn() -> bool) -> io::Result<Option<ExitStatus>> {
    let mut child = command.stdin(Stdio::null()).stdout(output).process_group(0).spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        if is_over() {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            return Ok(None);
        }
        std::thread::sleep(POLL);
    }
}
