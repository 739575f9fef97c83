//! The pod that a provider's Job would have run.

use std::sync::LazyLock;

use haulout_api::GoDuration;
use haulout_rules::{Template, TestValues};
use regex::{Captures, Regex};
use serde_json::{Value, json};

use crate::migrate::Table;

/// Stands for the names that differ from run to run.
const PLACEHOLDER: &str = "known-only-at-run-time";
/// Haulout sets these for each run.
const SET_BY_HAULOUT: [&str; 3] = ["nodeName", "restartPolicy", "tolerations"];

static ACTION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\{\{.*?\}\}").expect("the pattern is valid"));
static QUOTE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"([{(|\s])quote\b").expect("the pattern is valid"));

/// What a test gives its provider's template.
pub struct Container {
    image: String,
    command: Vec<String>,
    env: Vec<(String, String)>,
}

impl Container {
    pub fn take(test: &mut Table) -> Result<Self, String> {
        let variable = |mut table: Table| {
            let pair = (table.text("name")?, table.or_zero("value")?);
            table.finish();
            Ok(pair)
        };
        let env = test.tables("env", usize::MAX)?.into_iter().map(variable).collect::<Result<_, String>>()?;
        Ok(Self { image: test.or_zero("image")?, command: test.or_zero("command")?, env })
    }
}

/// Renders the Job, and gives its pod template.
pub fn template(job: &str, container: &Container, timeout: Option<&GoDuration>) -> Result<Value, String> {
    // The lifecycle-manager adds this one function to Go's.
    let job = ACTION.replace_all(job, |it: &Captures| QUOTE.replace_all(&it[0], r#"${1}printf "%q""#).into_owned());
    let Container { image, command, env } = container;
    let timeout_seconds = timeout.and_then(|it| it.parse().ok()).map_or(0, |it| it.as_secs());
    let values = TestValues { placeholder: PLACEHOLDER, image, command, env, timeout_seconds };
    let job = Template::parse(&job).and_then(|template| template.test(&values));
    let job = job.map_err(|error| format!("its provider's template cannot be rendered ({error})"))?;

    let mut pod = job["spec"]["template"].clone();
    if let Some(spec) = pod.get_mut("spec").and_then(Value::as_object_mut) {
        spec.retain(|key, _| !SET_BY_HAULOUT.contains(&key.as_str()));
    }
    remove_nulls(&mut pod);
    if pod.to_string().contains(PLACEHOLDER) {
        return Err("its pod uses the name of a node, a request or a namespace, which a policy cannot know".to_owned());
    }
    if ["completions", "parallelism"].iter().any(|key| job["spec"].get(key).is_some_and(|it| *it != json!(1))) {
        return Err("its Job runs several pods".to_owned());
    }
    Ok(pod)
}

/// A `range` over nothing leaves one, and the API server would drop it.
fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}
