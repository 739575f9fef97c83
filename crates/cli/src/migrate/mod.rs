//! Turns NVSentinel's settings into a Haulout FleetPolicy, and says what it could not carry over.
//!
//! `files` loads files. [`convert`] is pure: it tells each file's kind from its keys, and hands it to that kind's
//! converter in `kinds`.

mod draft;
mod files;
mod kinds;
mod source;
mod table;

use std::path::PathBuf;

use haulout_api::FleetPolicy;
use haulout_api::fleet_policy::FaultMode;
use haulout_health::names::is_object_name;
use haulout_health::text::one_line;
use serde_json::json;

use self::draft::Draft;
pub use self::files::File;
use self::kinds::{KINDS, Kind};
use self::source::{Source, Sources};
use self::table::Table;

/// A policy, and what its user must know before applying it.
#[derive(Clone, Debug)]
pub struct Migration {
    pub policy: FleetPolicy,
    /// One line each.
    pub notes: Vec<String>,
}

impl Migration {
    /// The policy, with the notes above it as comments.
    pub fn yaml(&self) -> Result<String, String> {
        let comments: String = self.notes.iter().map(|note| format!("# {note}\n")).collect();
        let policy = serde_saphyr::to_string(&self.policy).map_err(|error| format!("cannot write YAML: {error}"))?;
        Ok(comments + &policy)
    }
}

/// Reads and converts files, folders and, for `-`, standard input.
pub fn nvsentinel(paths: &[PathBuf], name: &str, mode: Option<FaultMode>) -> Result<Migration, String> {
    convert(&files::read(paths)?, name, mode)
}

/// Without a `mode`, it is the last stage for which there are settings.
pub fn convert(files: &[File], name: &str, mode: Option<FaultMode>) -> Result<Migration, String> {
    if !is_object_name(name) {
        let remedy = "use lowercase letters and digits, with '-' or '.' between them";
        return Err(format!("{name:?} cannot name a policy; {remedy}"));
    }
    let sources = Sources::new(files)?;
    let mut draft = Draft::new(&sources);
    for kind in &KINDS {
        if let Some(source) = only(kind, &sources)? {
            kind.apply(source, &mut draft)?;
        }
    }
    sources.account_for_the_rest(&draft)?;
    if !KINDS.iter().any(|kind| sources.has(kind.name)) {
        return Err("found no NVSentinel settings; give its TOML files, or its ConfigMaps as YAML or JSON".to_owned());
    }
    let mut notes = choose_mode(&mut draft, mode);
    let spec = json!({"faults": draft.faults, "monitors": draft.monitors, "validation": draft.validation});
    let policy =
        draft::policy(name, spec).map_err(|error| format!("these settings make an invalid policy: {error}"))?;
    notes.push(format!(
        "maxUnavailable is {}, for faults and rollouts together. NVSentinel has no such limit; set it for your pool",
        json!(policy.spec.max_unavailable).to_string().trim_matches('"')
    ));
    notes.extend(kinds::monitors::overview(&draft));
    notes.extend(draft.notes.take());
    // A note quotes keys and names. A line break in one would end the YAML comment, and YAML refuses these three.
    let comment = |note: &String| one_line(&note.replace(['\u{feff}', '\u{fffe}', '\u{ffff}'], " "), usize::MAX);
    Ok(Migration { policy, notes: notes.iter().map(comment).collect() })
}

/// The one source of a kind. Others may repeat it, as long as they come to the same.
fn only<'a>(kind: &Kind, sources: &'a Sources) -> Result<Option<&'a Source>, String> {
    let mut found = sources.of_kind(kind.name);
    let Some(first) = found.next() else { return Ok(None) };
    let outcome = |source| {
        let mut draft = Draft::new(sources);
        kind.apply(source, &mut draft).map(|()| (draft.faults, draft.monitors, draft.validation, draft.switches))
    };
    for other in found {
        if outcome(first)? != outcome(other)? {
            let (first, other, kind) = (&first.origin, &other.origin, kind.name);
            return Err(format!("{first} and {other} are different {kind} settings; give only one of them"));
        }
    }
    Ok(Some(first))
}

/// Gives the notes on the mode, and on the stages that it turns on without any settings.
fn choose_mode(draft: &mut Draft, chosen: Option<FaultMode>) -> Vec<String> {
    let has = |kind| draft.sources.has(kind);
    let (mode, reason) = match chosen {
        Some(mode) => (mode, "--mode says so"),
        None if draft.switches.dry_run => (FaultMode::DryRun, "NVSentinel runs with --dry-run"),
        None if has(kinds::REMEDIATION) => (FaultMode::Repair, "there are remediation settings"),
        None if has(kinds::QUARANTINE) => (FaultMode::Quarantine, "there are rules, and no remediation settings"),
        None => (FaultMode::Observe, "there are neither rules nor remediation settings"),
    };
    let (drains, repairs) = (matches!(mode, FaultMode::Quarantine | FaultMode::Repair), mode == FaultMode::Repair);
    let gaps = [
        (
            drains && !has(kinds::QUARANTINE_FLAGS),
            "global.dryRun and circuitBreaker.enabled are in the fault-quarantine Deployment, which was not given. \
             The policy acts for real, with a breaker; for a dry run, add --mode DryRun",
        ),
        (drains && !has(kinds::QUARANTINE), "no quarantine rules were given, so every fatal fault cordons its node"),
        (
            drains && !has(kinds::DRAINER),
            "no drainer settings were given, so a drain evicts nothing and waits for pods",
        ),
        (repairs && !has(kinds::REMEDIATION), "no remediation settings were given, so the default repairs apply"),
        (
            repairs && !has(kinds::JANITOR),
            "no janitor settings were given, so its manualMode and node exclusions are not carried over",
        ),
        (
            repairs && !has(kinds::JANITOR) && !has(kinds::PROVIDER),
            "no provider was given, so a pod reboots a node and none can be terminated; see faults.repair.provider",
        ),
    ];
    draft.faults.mode = mode;
    let gaps = gaps.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned());
    [format!("mode is {mode:?}, since {reason}")].into_iter().chain(gaps).collect()
}
