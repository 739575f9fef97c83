//! Running one program, and passing on its output as it comes.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, fcntl_setfl};

use crate::say;

const POLL: Duration = Duration::from_millis(10);
/// How long output is awaited after the program ends. A `tee` needs a moment; a daemon never lets go of the pipe.
const LINGER: Duration = Duration::from_secs(1);
const TAIL_BYTES: usize = 4096;
/// A status shows 500 characters, which must also hold the step's name and the remedy.
const LAST_LINE_CHARS: usize = 160;

pub struct Ended {
    pub status: ExitStatus,
    last_line: Option<String>,
}

/// Both streams share one pipe, which keeps their order. They go to the container log, and to `log`.
pub fn run(mut command: Command, mut log: Option<File>) -> io::Result<Ended> {
    let (mut output, writer) = io::pipe()?;
    fcntl_setfl(&output, OFlags::NONBLOCK)?;
    let mut child = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    // It holds our copies of the pipe's write end.
    drop(command);

    let (mut buffer, mut tail) = (vec![0; 1 << 16], Vec::new());
    let mut ended: Option<Instant> = None;
    loop {
        if ended.is_none() && child.try_wait()?.is_some() {
            ended = Some(Instant::now());
        }
        let is_last_read = ended.is_some_and(|time| time.elapsed() > LINGER);
        match output.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => {
                forward(&buffer[..length], &mut log);
                tail.extend(&buffer[..length]);
                tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                std::thread::sleep(POLL);
            }
            Err(_) => break,
        }
        if is_last_read {
            break;
        }
    }
    if tail.last().is_some_and(|byte| *byte != b'\n') {
        forward(b"\n", &mut None);
    }
    drop(output);
    Ok(Ended::new(child.wait()?, &tail))
}

/// A log that cannot be written is no reason to fail a step that is changing the host.
fn forward(bytes: &[u8], log: &mut Option<File>) {
    let mut stdout = io::stdout();
    let _ = stdout.write_all(bytes).and_then(|()| stdout.flush());
    if let Some(Err(error)) = log.as_mut().map(|log| log.write_all(bytes)) {
        say(format_args!("warning: the host's log of this step ends here: {error}"));
        *log = None;
    }
}

impl Ended {
    pub fn new(status: ExitStatus, output: &[u8]) -> Self {
        let text = String::from_utf8_lossy(output);
        let line = text.rsplit(['\n', '\r']).map(str::trim).find(|line| !line.is_empty());
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        Self { status, last_line: line.map(|line| line.chars().map(printable).take(LAST_LINE_CHARS).collect()) }
    }
}

impl fmt::Display for Ended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status.code() {
            Some(code) => write!(f, "exited with {code}")?,
            None => write!(f, "was killed by signal {}", self.status.signal().unwrap_or_default())?,
        }
        match &self.last_line {
            Some(line) => write!(f, " after printing \"{line}\""),
            None => write!(f, " and printed nothing"),
        }
    }
}
