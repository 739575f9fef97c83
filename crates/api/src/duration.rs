use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A duration in Go's syntax, such as `90s` or `1h30m`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct GoDuration(
    #[schemars(length(max = 64), pattern(r"^(0|(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$"))] pub String,
);

impl GoDuration {
    pub fn parse(&self) -> Result<SignedDuration, String> {
        let duration = self
            .0
            .parse::<kube::core::Duration>()
            .ok()
            .filter(|duration| !duration.is_negative() && !self.0.is_empty());
        duration
            .and_then(|duration| SignedDuration::try_from(std::time::Duration::from(duration)).ok())
            .ok_or_else(|| format!("{:?} is not a duration; write it like 90s or 1h30m", self.0))
    }
}

pub(crate) fn parse_optional(field: &str, text: Option<&GoDuration>) -> Result<Option<SignedDuration>, String> {
    text.map(GoDuration::parse).transpose().map_err(|error| format!("{field}: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_durations_and_refuses_the_rest() {
        let parse = |text: &str| GoDuration(text.to_owned()).parse();
        assert_eq!(parse("1h30m"), Ok(SignedDuration::from_mins(90)));
        assert_eq!(parse("0"), Ok(SignedDuration::ZERO));
        for bad in ["", "5", "-1s", "1d"] {
            assert!(parse(bad).is_err(), "{bad:?}");
        }
    }
}
