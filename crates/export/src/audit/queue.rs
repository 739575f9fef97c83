//! A thread that writes lines, so that a slow disk or a full pipe holds up nobody else.

use std::io::{self, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const MAX_QUEUED_BYTES: usize = 8 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Queue {
    lines: Option<Sender<String>>,
    counts: Arc<Counts>,
    /// Disconnects when the thread has written everything.
    finished: Mutex<Receiver<()>>,
}

#[derive(Default)]
struct Counts {
    queued_bytes: AtomicUsize,
    lost_lines: AtomicUsize,
}

impl Queue {
    pub fn start(output: impl Write + Send + 'static) -> io::Result<Self> {
        let ((lines, queued), (running, finished)) = (mpsc::channel(), mpsc::channel());
        let counts = Arc::new(Counts::default());
        let shared = counts.clone();
        std::thread::Builder::new().name("audit".to_owned()).spawn(move || {
            write_out(queued, output, &shared);
            drop(running);
        })?;
        Ok(Self { lines: Some(lines), counts, finished: finished.into() })
    }

    pub fn push(&self, line: String) {
        if self.counts.queued_bytes.load(Relaxed) > MAX_QUEUED_BYTES {
            if self.counts.lost_lines.fetch_add(1, Relaxed) == 0 {
                tracing::warn!("the audit log is 8 MiB behind, and loses lines until it catches up");
            }
        } else if let Some(lines) = &self.lines {
            self.counts.queued_bytes.fetch_add(line.len(), Relaxed);
            let _ = lines.send(line);
        }
    }
}

fn write_out(lines: Receiver<String>, mut output: impl Write, counts: &Counts) {
    for line in lines {
        let written = output.write_all(line.as_bytes()).and_then(|()| output.flush());
        let is_caught_up = counts.queued_bytes.fetch_sub(line.len(), Relaxed) == line.len();
        match written {
            Ok(()) if is_caught_up && counts.lost_lines.load(Relaxed) > 0 => {
                tracing::warn!(lost = counts.lost_lines.swap(0, Relaxed), "the audit log works again, but lost lines");
            }
            Ok(()) => {}
            Err(error) => {
                if counts.lost_lines.fetch_add(1, Relaxed) == 0 {
                    tracing::warn!(%error, "cannot write the audit log, which loses lines until that is mended");
                }
            }
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.lines = None;
        if let Ok(finished) = self.finished.get_mut() {
            let _ = finished.recv_timeout(FLUSH_TIMEOUT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_reader_costs_lines_and_blocks_nobody() {
        let (reader, writer) = io::pipe().unwrap();
        let queue = Queue::start(writer).unwrap();
        (0..20).for_each(|_| queue.push("x".repeat(2 << 20)));
        assert_eq!(queue.counts.lost_lines.load(Relaxed), 15);
        drop(reader);
    }
}
