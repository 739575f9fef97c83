//! Which tests run when: fault-quarantine's validation rule sets, and the lifecycle-manager's config.yaml.

mod pod;
mod test;

use std::collections::BTreeSet;

use haulout_api::fleet_policy::Trigger;

use crate::migrate::{Draft, Source, Table};

const MAX_TESTS: usize = 16;

/// Takes fault-quarantine's table `validation`.
pub fn after_repair(mut table: Table, draft: &mut Draft) -> Result<(), String> {
    if table.is_empty() {
        return Ok(());
    }
    // They describe the request that it sends to the lifecycle-manager. Haulout needs none.
    draft.templates.extend(table.given::<String>("templateFileName")?);
    table.ignore(&["apiGroup", "version", "kind", "templateMountPath", "persistHandoff", "partialDrainEnabled"]);
    if table.switch("enabled")? != Some(true) {
        table.note("", "it is not enabled, so no test runs after a repair");
        return Ok(());
    }
    for mut set in table.tables("ruleSets", 128)? {
        let name: String = set.or_zero("name")?;
        if !set.or_zero::<bool>("enabled")? {
            set.note("", format!("{name:?} is left out, since enabled is not true"));
            continue;
        }
        set.ignore(&["version"]);
        set.drop("match", "the tests run whenever a fully drained node recovers, whatever its fault was")?;
        draft.switches.tests_after_repair.extend(set.list("tests", MAX_TESTS)?);
        set.finish();
    }
    if !draft.switches.tests_after_repair.is_empty() && !draft.sources.has(super::VALIDATION) {
        table.note("ruleSets", "not carried over; their tests are in the lifecycle-manager's ConfigMaps, so add those");
    }
    table.finish();
    Ok(())
}

pub fn config(table: &mut Table, source: &Source, draft: &mut Draft) -> Result<(), String> {
    table.ignore(&["apiVersion", "kind", "metadata"]);
    let mut spec = table.table("spec")?;
    spec.ignore(&["templateMountPath"]);
    let defaults = spec.list("defaultTests", MAX_TESTS)?;
    let for_new_nodes = new_nodes(&mut spec, &defaults)?;
    let occasions = [
        (None, defaults),
        (Some(Trigger::Repair), draft.switches.tests_after_repair.clone()),
        (Some(Trigger::NewNode), for_new_nodes),
    ];
    let providers = test::providers(spec.table("providers")?, source, draft)?;
    let given = spec.table("tests")?.entries()?;
    let wanted: Vec<_> = occasions.iter().flat_map(|(_, names)| names).collect();
    for missing in BTreeSet::from_iter(&wanted).into_iter().filter(|it| given.iter().all(|(name, _)| name != **it)) {
        spec.note("tests", format!("{missing:?} is asked for but not defined, and so is left out"));
    }

    let mut tests = Vec::new();
    for (name, table) in given {
        let place = wanted.iter().position(|it| **it == name);
        tests.extend(test::convert(&name, table, &providers, place.is_none())?.map(|test| (place, test)));
    }
    if tests.len() > MAX_TESTS {
        return Err(
            spec.about("tests", format!("there are {}, and a policy holds {MAX_TESTS}; drop some", tests.len()))
        );
    }
    tests.sort_by_key(|(place, _)| place.unwrap_or(usize::MAX));

    let carried: Vec<_> = tests.iter().filter_map(|(place, _)| Some(wanted[(*place)?].as_str())).collect();
    let mut is_widened = false;
    for (trigger, names) in &occasions {
        let own = carried.iter().filter(|test| names.iter().any(|name| name == *test)).count();
        match trigger {
            Some(trigger) if own > 0 => draft.validation.after.push(*trigger),
            Some(trigger) if !names.is_empty() => {
                spec.note("tests", format!("none is left for {trigger:?}, so validation.after does not have it"));
            }
            _ => {}
        }
        is_widened |= own > 0 && own < carried.len();
    }
    if is_widened {
        let all = carried.join(", ");
        spec.note(
            "tests",
            format!("a policy has one list for repairs, new nodes and requests, so each now runs {all}"),
        );
    }
    draft.validation.tests = tests.into_iter().map(|(_, test)| test).collect();

    spec.drop(
        "readinessCriteria",
        "a test that the kubelet rejects, as for lack of GPUs, is retried until it times out",
    )?;
    spec.drop("maxConcurrentGroups", "maxUnavailable limits how many nodes are out for tests")?;
    spec.drop("schedulingGate", "tests tolerate every taint, and Haulout lifts only its own cordons and taints")?;
    spec.finish();
    Ok(())
}

/// The names of the tests for new nodes.
fn new_nodes(spec: &mut Table, defaults: &[String]) -> Result<Vec<String>, String> {
    let mut table = spec.table("newNodeValidation")?;
    if table.is_empty() {
        return Ok(Vec::new());
    }
    let tests = table.list("newNodeTests", MAX_TESTS)?;
    table.drop(
        "criteria",
        "every node of the policy that is under 10 minutes old is tested, and stays out if it fails. Give the policy \
         a nodeSelector for GPU nodes, and register them with the taint haulout.dev/unvalidated:NoSchedule instead \
         of a cordon",
    )?;
    table.drop("condition", "the Node condition haulout.dev/unvalidated shows which nodes wait")?;
    table.drop("batchPeriodSeconds", "a new node does not wait for a batch to fill")?;
    table.finish();
    Ok(if tests.is_empty() { defaults.to_vec() } else { tests })
}
