use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A duration such as `90s`, `1h30m` or `7d`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct GoDuration(
    #[schemars(
        length(max = 64),
        pattern(r"^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$")
    )]
    pub String,
);

impl GoDuration {
    pub fn parse(&self) -> Result<SignedDuration, String> {
        // Go has no days or weeks.
        let in_hours = |unit, hours: u64| {
            let (count, rest) = self.0.split_once(unit)?;
            Some(format!("{}h{rest}", u64::from(count.parse::<u16>().ok()?) * hours))
        };
        let text = in_hours('d', 24).or_else(|| in_hours('w', 7 * 24)).unwrap_or_else(|| self.0.clone());
        let duration =
            text.parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative() && !self.0.is_empty());
        duration
            .and_then(|duration| SignedDuration::try_from(std::time::Duration::from(duration)).ok())
            .ok_or_else(|| format!("{:?} is not a duration; write it like 90s, 1h30m or 7d", self.0))
    }
}

pub fn parse_optional(field: &str, text: Option<&GoDuration>) -> Result<Option<SignedDuration>, String> {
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
        assert_eq!(["7d", "1w", "6d24h"].map(parse), ["168h"; 3].map(parse));
        for bad in ["", "5", "-1s", "-1d", "d", "1y"] {
            assert!(parse(bad).is_err(), "{bad:?}");
        }
    }
}
