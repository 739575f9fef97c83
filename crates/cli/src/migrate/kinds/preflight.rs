//! The preflight webhook's config.yaml. Haulout's preflight belongs to the chart, so this becomes a note with values.

use serde_json::{Map, Value, json};

use crate::migrate::{Draft, Source, Table};

const PREFIX: &str = "preflight-";
const BUILT_IN: &str = "preflight-built-in";
/// NVSentinel's own checks, under whatever name their images are mirrored.
const STOCK: [&str; 3] = ["preflight-dcgm-diag", "preflight-nccl-loopback", "preflight-nccl-allreduce"];
/// What the chart takes of a container, besides its name and image.
const FIELDS: [&str; 7] =
    ["imagePullPolicy", "command", "args", "env", "resources", "securityContext", "defaultEnabled"];
const IN_THE_POLICY: &str = "add such a test to validation.tests, as in examples/tests/policy.yaml";

pub fn config(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let mut values = json!({"enabled": true});
    for key in ["gpuResourceNames", "networkResourceNames"] {
        if let Some(names) = table.given::<Vec<String>>(key)? {
            values[key] = json!(names);
        }
    }
    if let Some(secrets) = table.given::<Vec<Value>>("imagePullSecrets")? {
        values["imagePullSecrets"] = json!(secrets);
    }
    match table.given::<String>("initContainerPlacement")?.as_deref() {
        None => {}
        Some(placement @ ("append" | "prepend")) => values["initContainerPlacement"] = json!(placement),
        Some(other) => {
            return Err(table.about("initContainerPlacement", format!("{other:?} is unknown; write append or prepend")));
        }
    }
    let mut containers = Vec::new();
    for container in table.tables("initContainers", 64)? {
        containers.extend(check(container)?.filter(|check| !containers.contains(check)));
    }
    if !containers.is_empty() {
        values["initContainers"] = json!(containers);
    }

    let values = json!({"preflight": values});
    table.note("", format!("preflight is part of the chart. Remove NVSentinel's webhook, and add the values {values}"));
    table.note(
        "",
        "the webhook's own selectors are not read. If it did not select namespaces by the label \
         nvsentinel.nvidia.com/preflight=enabled, set preflight.namespaceSelector",
    );
    draft.switches.chart = Some(values);

    table.ignore(&["connectorSocket"]);
    table.drop("dcgm", &format!("preflight does not call DCGM; {IN_THE_POLICY}"))?;
    table.drop("processingStrategy", "a node goes out only if the policy's tests confirm a failed check")?;
    table.drop("ncclEnvPatterns", "a check gets the variables whose names start with NCCL_")?;
    table.drop("volumeMountPatterns", "a check gets no volumes")?;
    for key in ["gangDiscovery", "gangCoordination"] {
        table.drop(key, &format!("a check does not span a job's nodes; {IN_THE_POLICY}"))?;
    }
    Ok(())
}

/// The chart's entry for one of NVSentinel's, if it has one.
fn check(mut table: Table) -> Result<Option<Value>, String> {
    let (name, image) = (table.text("name")?, table.or_zero::<Value>("image")?);
    if STOCK.iter().any(|stock| name == *stock || image.to_string().contains(stock)) {
        let is_default = table.switch("defaultEnabled")? != Some(false);
        let successor = if is_default { format!(", and {BUILT_IN} runs instead") } else { String::new() };
        table.note(
            "",
            format!(
                "{name} is left out with its settings, since it reports through NVSentinel's socket{successor}. A \
                 pod whose preflight-checks annotation names only such checks gets none. To keep it, {IN_THE_POLICY}"
            ),
        );
        return Ok(is_default.then(|| json!({"name": BUILT_IN})));
    }
    if table.given::<Vec<Value>>("volumeMounts")?.is_some() {
        table.note("", format!("{name} is left out, since a check gets no volumes, and so no socket; {IN_THE_POLICY}"));
        return Ok(None);
    }
    if !image.is_string() {
        return Err(table.about("image", "it is missing or not a string; set it"));
    }
    let ours = if name.starts_with(PREFIX) { name.clone() } else { format!("{PREFIX}{name}") };
    if ours != name {
        table.note("name", format!("it is now {ours}, so change the preflight-checks annotations that name it"));
    }
    let mut container = Map::from_iter([("name".to_owned(), json!(ours)), ("image".to_owned(), image)]);
    for field in FIELDS {
        container.extend(table.take::<Value>(field)?.map(|value| (field.to_owned(), value)));
    }
    table.finish();
    Ok(Some(container.into()))
}
