//! Reading the Lease again and again, which also tells a quiet cluster from one that is out of reach.

use std::fmt::{self, Display};
use std::time::Duration;

use haulout_health::text::one_line;
use haulout_k8s::leadership::Leadership;
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use serde::Serialize;
use tokio::sync::watch;

use crate::view::viewer::search;

const PAUSE: Duration = Duration::from_secs(2);
/// A connection that hangs gives no error, so a view is stale once the last answer is this old.
const SILENCE: SignedDuration = SignedDuration::from_secs(5);
/// A longer gap than any request is given, so this machine has been asleep.
const SLEEP: SignedDuration = SignedDuration::from_secs(30);

/// Why a view no longer follows its cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Stale {
    /// When it last did.
    pub since: Timestamp,
    pub cause: String,
}

impl Display for Stale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "This is from {:.0}, and may be out of date: {}", self.since, self.cause)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Heartbeat {
    pub answered_at: Timestamp,
    /// The latest answer, unless the person may not read Leases.
    pub leadership: Option<Leadership>,
    /// Why the latest request failed.
    error: Option<String>,
    /// How often contact has been broken. A watch from before that may hang for minutes, and say nothing.
    pub breaks: u64,
}

impl Heartbeat {
    /// Beats for as long as somebody has a receiver. It has a task of its own, so that a hang holds no view up.
    pub fn start(client: Client, namespace: Option<String>) -> watch::Receiver<Self> {
        let (sender, receiver) = watch::channel(Self { answered_at: Timestamp::now(), ..Self::default() });
        tokio::spawn(async move {
            while !sender.is_closed() {
                // To look for the operator takes three requests, and to read its Lease takes one.
                let led = sender.borrow().leadership.clone().filter(|it| it.leader.is_some()).map(|it| it.namespace);
                let answer = search(&client, namespace.as_deref().or(led.as_deref())).await;
                sender.send_modify(|heartbeat| heartbeat.take(answer, Timestamp::now()));
                tokio::time::sleep(PAUSE).await;
            }
        });
        receiver
    }

    fn take(&mut self, answer: anyhow::Result<Option<Leadership>>, now: Timestamp) {
        self.breaks += u64::from(answer.is_err() || now.duration_since(self.answered_at) > SLEEP);
        match answer {
            Ok(leadership) => (self.answered_at, self.leadership, self.error) = (now, leadership, None),
            Err(error) => self.error = Some(one_line(&error.to_string(), 300)),
        }
    }

    /// Why the API server counts as out of reach, if it does.
    pub fn trouble(&self, now: Timestamp) -> Option<String> {
        let is_silent = now.duration_since(self.answered_at) > SILENCE;
        self.error.clone().or_else(|| is_silent.then(|| "the API server does not answer".to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn show_12_an_error_or_a_sleep_breaks_contact_and_a_slow_answer_does_not() {
        let at = |second| Timestamp::constant(second, 0);
        let mut heartbeat = Heartbeat::default();
        assert_eq!(heartbeat.trouble(at(5)), None);
        assert_eq!(heartbeat.trouble(at(6)).unwrap(), "the API server does not answer");
        heartbeat.take(Ok(None), at(9));
        assert_eq!((heartbeat.trouble(at(9)), heartbeat.breaks), (None, 0));

        heartbeat.take(Err(anyhow::anyhow!("refused")), at(11));
        assert_eq!((heartbeat.trouble(at(11)).unwrap().as_str(), heartbeat.breaks), ("refused", 1));
        heartbeat.take(Ok(None), at(13));
        heartbeat.take(Ok(None), at(3600));
        assert_eq!((heartbeat.trouble(at(3600)), heartbeat.breaks), (None, 2));
    }
}
