//! One of the lifecycle-manager's tests, and the provider that runs it.

use std::collections::BTreeMap;

use haulout_api::GoDuration;
use haulout_api::fleet_policy::ValidationTest;
use serde_json::{Value, json};

use super::pod::{self, Container};
use crate::migrate::draft::{cause, policy};
use crate::migrate::{Draft, Source, Table};

const MAX_NAME_LENGTH: usize = 40;
const MAX_NODES: u32 = 256;

pub struct Provider {
    /// The text of its Job's template, or why its tests cannot be pods.
    template: Result<String, String>,
    timeout: Option<GoDuration>,
}

pub fn providers(table: Table, source: &Source, draft: &mut Draft) -> Result<BTreeMap<String, Provider>, String> {
    let mut providers = BTreeMap::new();
    for (name, mut table) in table.entries()? {
        let (group, kind): (String, String) = (table.or_zero("apiGroup")?, table.or_zero("kind")?);
        let file: String = table.or_zero("templateFile")?;
        let text = draft.sources.template(source, &file).map_err(|error| table.about("templateFile", error))?;
        let template = match text {
            _ if (group.as_str(), kind.as_str()) != ("batch", "Job") => {
                Err(format!("{name} runs it as a {kind}, and Haulout runs only pods"))
            }
            Some(text) => Ok(text.to_owned()),
            None => Err(format!("{name}'s template {file:?} was not given")),
        };
        draft.templates.insert(file);
        let timeout = table.duration("timeoutSeconds", Some("s"))?;
        if template.is_ok() {
            // A Job ends as its pod does, and holds one test.
            table.ignore(&["version", "resource", "successfulCondition", "failedCondition", "supportsTestBatching"]);
            table.drop("retries", "`haulout resume NODE` runs a failed test again")?;
            table.finish();
        }
        providers.insert(name, Provider { template, timeout });
    }
    Ok(providers)
}

/// A test that cannot be carried over is noted, with the settings that its replacement needs.
pub fn convert(
    name: &str,
    mut table: Table,
    providers: &BTreeMap<String, Provider>,
    on_request: bool,
) -> Result<Option<ValidationTest>, String> {
    let provider = table.text("provider")?;
    let Some(provider) = providers.get(&provider) else {
        return Err(table.about("provider", format!("{provider:?} is not among the providers; add it")));
    };
    let container = Container::take(&mut table)?;
    let is_batched = table.switch("supportsBatchingNodes")? == Some(true);
    let nodes = table.take::<u32>("minimumNodesPerBatch")?.filter(|&least| is_batched && least > 1);
    if nodes > Some(MAX_NODES) {
        return Err(table.about("minimumNodesPerBatch", format!("a test spans {MAX_NODES} nodes at most; lower it")));
    }
    let floor = table.given::<Value>("bandwidthGBps")?.map(|it| it.to_string().replace('"', ""));

    let ours = test_name(name);
    let test = provider.template.clone().and_then(|text| {
        let template = pod::template(&text, &container, provider.timeout.as_ref())?;
        let test = json!({
            "name": ours, "template": template, "timeout": provider.timeout, "onRequest": on_request, "nodes": nodes,
        });
        let policy = policy("default", json!({"validation": {"tests": [test]}}));
        Ok(policy.map_err(|error| cause(&error).to_owned())?.spec.validation.tests.pop())
    });
    let test = match test {
        Ok(test) => test,
        Err(why) => {
            let nodes = nodes.map(|nodes| format!(", with nodes: {nodes}")).unwrap_or_default();
            let floor = floor.map(|floor| format!(", with floors: {{busbw: {floor}}}")).unwrap_or_default();
            table.note("", format!("left out, since {why}. Write it as in examples/tests/policy.yaml{nodes}{floor}"));
            return Ok(None);
        }
    };

    if ours != name {
        table.note("", format!("it is now named {ours}, so change the ValidationRequests that name it"));
    }
    if let Some(floor) = floor {
        let remedy = format!("set the test's output to the program that it runs, and floors: {{busbw: {floor}}}");
        table.note("bandwidthGBps", format!("not carried over; {remedy}"));
    }
    if let Some(nodes) = nodes {
        let change = "one pod on each, which finds the others by RANK, WORLD_SIZE and MASTER_ADDR";
        table.note("minimumNodesPerBatch", format!("the test now runs on up to {nodes} nodes together, as {change}"));
        table.drop("batchFailurePolicy", "a group has no minimum size")?;
    } else if is_batched {
        table.note("supportsBatchingNodes", "each node is now tested alone; to test several together, set nodes");
    }
    // A batch of one is never too small.
    table.ignore(&["batchFailurePolicy"]);
    table.finish();
    Ok(test)
}

/// The nearest name that a policy allows.
fn test_name(name: &str) -> String {
    let name = name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    match name[..name.len().min(MAX_NAME_LENGTH)].trim_matches('-') {
        "" => "test".to_owned(),
        // That name is Haulout's own test.
        "built-in" => "built-in-test".to_owned(),
        name => name.to_owned(),
    }
}
