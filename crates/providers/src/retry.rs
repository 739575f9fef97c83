//! How long a service wants us to wait.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

use crate::Error;

/// Where a service names no time. Azure and Google Cloud refill their quotas by the minute.
pub const USUAL_WAIT: Duration = Duration::from_secs(60);
const MIN_WAIT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_mins(15);

/// What an error's code says about asking again.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Retry {
    #[default]
    Unsaid,
    /// Nothing was done, and the cause may pass.
    Maybe,
    /// Nothing was done, and the cause passes with time.
    After(Duration),
}

impl Retry {
    pub fn of(code: &str, throttling: &[&str], passing: &[&str]) -> Self {
        match code {
            _ if throttling.contains(&code) => Self::After(USUAL_WAIT),
            _ if passing.contains(&code) => Self::Maybe,
            _ => Self::Unsaid,
        }
    }
}

pub fn throttled(cause: String, wait: Duration) -> Error {
    Error::Throttled { cause, wait: wait.clamp(MIN_WAIT, MAX_WAIT) }
}

/// Reads a Retry-After header. A date counts from the answer's own `date`, since a BMC's clock may be years off.
pub fn retry_after(header: &str, date: Option<&str>, now: Timestamp) -> Option<Duration> {
    let time = |text| DateTimeParser::new().parse_timestamp(text).ok();
    seconds(header).or_else(|| {
        let wait = time(header)?.duration_since(date.and_then(time).unwrap_or(now));
        Some(wait.try_into().unwrap_or_default())
    })
}

pub fn seconds(text: &str) -> Option<Duration> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.parse().map_or(MAX_WAIT, Duration::from_secs))
}
