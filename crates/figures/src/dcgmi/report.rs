//! The JSON of `dcgmi diag -j`.

use serde_json::Value;

use super::blame::Code;
use super::{Message, Run, Status, Test};
use crate::Unreadable;
use crate::json::{self, list, scalar};

/// DCGM 4's name for the report, DCGM 3's, and the list that `--iterations` wraps reports in.
const KEYS: [&str; 3] = ["DCGM Diagnostic", "DCGM GPU Diagnostic", "iterations"];

pub fn runs(log: &str) -> Vec<Run> {
    let mut runs = Vec::new();
    for report in json::reports(log, &KEYS) {
        match report {
            Err(why) => runs.push(Err(why)),
            Ok(report) => {
                let iterations = list(&report["iterations"]).iter().chain([&report]);
                runs.extend(iterations.filter_map(|report| report.get(KEYS[0]).or(report.get(KEYS[1]))).map(run));
                if report["Overall Result"] == "Fail" {
                    runs.push(Err(Unreadable::could_not_run(
                        report["warning"].as_str().unwrap_or("an iteration failed"),
                    )));
                }
            }
        }
    }
    runs
}

fn run(report: &Value) -> Run {
    if let Some(error) = report["runtime_error"].as_str() {
        return Err(Unreadable::could_not_run(error));
    }
    let categories = list(&report["test_categories"]).iter();
    categories
        .flat_map(|category| {
            list(&category["tests"]).iter().map(|entry| test(entry, category["category"] == "Deployment"))
        })
        .collect()
}

fn test(entry: &Value, deployment: bool) -> Result<Test, Unreadable> {
    let mut test = Test { name: scalar(&entry["name"]).unwrap_or_default(), deployment, ..Test::default() };
    let summary = &entry["test_summary"];
    // DCGM 3 leaves `null` for a GPU that the test did not run on.
    for result in list(&entry["results"]).iter().chain([summary]).filter(|result| !result.is_null()) {
        let status = result["status"].as_str().and_then(|status| status.parse().ok());
        let status = status.ok_or_else(|| Unreadable::garbled(&format!("{}: {}", test.name, result["status"])))?;
        test.status = test.status.max(status);
        let entity = entity(result);
        // The summary repeats every GPU's messages, so it only fills in for none.
        if status == Status::Fail && (!std::ptr::eq(result, summary) || test.messages.is_empty()) {
            test.messages.extend(messages(&result["warnings"], entity.as_deref()));
            test.failed_on.extend(entity);
        }
    }
    Ok(test)
}

fn entity(result: &Value) -> Option<String> {
    let id = ["entity_id", "gpu_id", "gpu_ids"].iter().find_map(|key| scalar(&result[key]))?;
    let entity = format!("{} {id}", result["entity_group"].as_str().unwrap_or("GPU"));
    // -1 is no GPU in particular. Each message gets a copy, hence the limit.
    (id != "-1" && entity.len() <= 64).then_some(entity)
}

fn messages(warnings: &Value, entity: Option<&str>) -> Vec<Message> {
    let warnings = if warnings.is_array() { list(warnings) } else { std::slice::from_ref(warnings) };
    let message = |warning: &Value| {
        // A bare string before 3.3, whose deployment tests then spell the key differently.
        let text = [warning, &warning["warning"], &warning["warnings"]].into_iter().find_map(Value::as_str)?;
        let code = warning["error_id"].as_u64().zip(warning["error_category"].as_u64());
        Some(Message {
            entity: entity.map(Into::into),
            text: text.into(),
            code: code.map(|(id, category)| Code { id, category }),
        })
    };
    warnings.iter().filter_map(message).collect()
}
