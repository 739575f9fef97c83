//! health-events-analyzer's flags and rules. A rule is a MongoDB pipeline, so only its name tells what it is.

use haulout_api::fleet_policy::{MonitorMode, PatternMonitor, PatternRule};

use crate::migrate::{Draft, Source, Table};

pub const PROGRAM: &str = "health-events-analyzer";
pub const FILE: &str = "analyzer";

pub fn flags(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    draft.monitors.patterns.mode = Some(super::mode(table)?);
    Ok(())
}

pub fn rules(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let ours = &mut draft.monitors.patterns;
    let stock = PatternMonitor::default().patterns()?;
    let mut on = Vec::new();
    for mut rule in table.tables("rules", 1024)? {
        let name = rule.text("name")?;
        let Some(pattern) = stock.iter().find(|pattern| pattern.name == name) else {
            let why = "is a custom pipeline, and is not carried over; write it anew in monitors.patterns.rules";
            rule.note("", format!("{name:?} {why}"));
            continue;
        };
        if !rule.or_zero::<bool>("evaluate_rule")? {
            continue;
        }
        if on.contains(&name) {
            return Err(rule.about("name", format!("{name} is listed twice; remove one")));
        }
        rule.ignore(&["description", "message", "stage"]);
        let action = super::action(&mut rule, "recommended_action")?.filter(|it| *it != pattern.action);
        let mode = super::strategy(&mut rule, "processing_strategy")?;
        let difference = match (mode, ours.mode) {
            (Some(MonitorMode::Report), None | Some(MonitorMode::Act)) => Some("is made non-fatal instead"),
            (Some(MonitorMode::Act), None | Some(MonitorMode::Report)) => Some("only reports, like the rest"),
            _ => None,
        };
        if let Some(difference) = difference {
            rule.note("processing_strategy", format!("a rule has no mode of its own, so {name} {difference}"));
        }
        let fatal = (mode == Some(MonitorMode::Report) && difference.is_some()).then_some(false);
        if action.is_some() || fatal.is_some() {
            ours.rules.push(PatternRule { name: name.clone(), action, fatal, ..PatternRule::default() });
        }
        on.push(name);
        rule.finish();
    }
    let off = stock.into_iter().map(|pattern| pattern.name).filter(|name| !on.contains(name));
    ours.rules.extend(off.map(|name| PatternRule { name, enabled: Some(false), ..PatternRule::default() }));
    table.note(
        "rules",
        "default rules are matched by name, and an edit to a stage or message is not carried over. Haulout's take no \
         node out for an Xid that a program can cause",
    );
    Ok(())
}
