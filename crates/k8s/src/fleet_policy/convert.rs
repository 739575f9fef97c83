//! From a `FleetPolicy` to the planner's terms. Errors name the field.

use haulout_api::fleet_policy::{
    Breaker, CustomDrain, Drain, DrainMode, FaultMode, FleetPolicy, Jobs, Provider, Repair, RepairAction, RequestKind,
    Topology,
};
use haulout_api::{GoDuration, duration};
use haulout_health::text::one_line;
use haulout_planner::{self as planner, LONGEST_BREAKER_WINDOW, Means, Remedy, Repairer, Resource};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::judge::check_mark;
use super::validation::{offenders, symptoms, validation};
use super::windows::calendar;
use crate::{request, selector};

fn duration_or(field: &str, given: Option<&GoDuration>, default: SignedDuration) -> Result<SignedDuration, String> {
    Ok(duration::parse_optional(field, given)?.unwrap_or(default))
}

fn allowance(field: &str, given: &IntOrString) -> Result<planner::Allowance, String> {
    let allowance = match given {
        IntOrString::Int(count) => usize::try_from(*count).ok().map(planner::Allowance::Count),
        IntOrString::String(text) => {
            text.strip_suffix('%').and_then(|n| n.parse().ok()).filter(|n| *n <= 100).map(planner::Allowance::Percent)
        }
    };
    allowance.ok_or_else(|| format!("{field}: write a count such as 2, or a percentage up to 100%"))
}

/// All but the expressions and templates, which `compile` adds.
pub(super) fn to_policy(policy: &FleetPolicy) -> Result<planner::Policy, String> {
    let (spec, faults) = (&policy.spec, &policy.spec.faults);
    let reserve = spec.reserved_for_repairs.as_ref().map(|it| allowance("reservedForRepairs", it)).transpose();
    let soak = spec.health_gate.as_ref().map(|gate| &gate.soak);
    Ok(planner::Policy {
        name: policy.name_any(),
        mode: match faults.mode {
            FaultMode::Observe => planner::Mode::Observe,
            FaultMode::DryRun => planner::Mode::DryRun,
            FaultMode::Quarantine => planner::Mode::Quarantine,
            FaultMode::Repair => planner::Mode::Repair,
        },
        breaker: breaker(&faults.breaker)?,
        drain: drain(&faults.drain)?,
        repair: repair(&faults.repair)?,
        offenders: offenders(&faults.repeat_offenders.clone().unwrap_or_default())?,
        reserve: reserve?.filter(|it| !it.is_zero()),
        selector: selector::convert("nodeSelector", spec.node_selector.as_ref())?,
        max_unavailable: allowance("maxUnavailable", &spec.max_unavailable)?,
        topology: spec.topology.as_ref().map(topology).transpose()?,
        jobs: jobs(&spec.jobs)?,
        calendar: spec.windows.as_ref().map(calendar).transpose()?,
        symptoms: symptoms(&spec.expected_symptoms)?,
        validation: validation(&spec.validation)?,
        soak: duration::parse_optional("healthGate.soak", soak)?,
        rolls_back: spec.health_gate.as_ref().is_some_and(|gate| gate.rollback),
        neighbours: planner::Neighbours {
            shield: spec.neighbours.shield,
            conditions: spec.neighbours.conditions,
            paces_driver_upgrades: spec.neighbours.pace_driver_upgrades,
        },
    })
}

fn breaker(spec: &Breaker) -> Result<Option<planner::BreakerRule>, String> {
    let window = duration_or("faults.breaker.window", spec.window.as_ref(), SignedDuration::from_mins(5))?;
    if window.is_zero() || window > LONGEST_BREAKER_WINDOW {
        return Err("faults.breaker.window: give more than 0 and at most 168h, or set enabled to false".to_owned());
    }
    let count = |number: i32| usize::try_from(number).unwrap_or_default();
    Ok(spec.enabled.then_some(planner::BreakerRule {
        percent: count(spec.percent),
        window,
        min_nodes: count(spec.min_nodes),
    }))
}

fn drain(spec: &Drain) -> Result<planner::FaultDrain, String> {
    let defaults = planner::FaultDrain::default();
    let delete_after =
        duration_or("faults.drain.deleteAfter", spec.delete_after.as_ref(), SignedDuration::from_hours(1))?;
    let mode = |mode| match mode {
        DrainMode::AllowCompletion => planner::DrainMode::AllowCompletion,
        DrainMode::Immediate => planner::DrainMode::Immediate,
        DrainMode::DeleteAfterTimeout => planner::DrainMode::DeleteAfter(delete_after),
        DrainMode::Ignore => planner::DrainMode::Ignore,
    };
    let rules = spec.rules.iter().enumerate().map(|(index, rule)| {
        let (field, namespace) = (format!("faults.drain.rules[{index}]"), rule.namespace.as_deref().unwrap_or("*"));
        // A pattern that can match nothing would leave its pods to a harsher mode.
        if namespace.is_empty() || !namespace.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '*' | '?')) {
            return Err(format!(
                "{field}.namespace: use only lowercase letters, digits, '-' and the wildcards * and ?"
            ));
        }
        let labels = selector::convert(&format!("{field}.podSelector"), rule.pod_selector.as_ref())?;
        let pods = planner::PodSelector { namespace: namespace.to_owned(), labels };
        Ok(planner::DrainRule { pods, mode: mode(rule.mode) })
    });
    let system_namespaces = match spec.system_namespaces.as_deref() {
        None => defaults.system_namespaces,
        Some("") => None,
        Some(pattern) => Some(planner::NameRegex::matching(pattern).map_err(|error| {
            format!(
                "faults.drain.systemNamespaces: {}; write it like ^(kube-system|monitoring)$",
                one_line(&error, 200)
            )
        })?),
    };
    Ok(planner::FaultDrain {
        rules: rules.collect::<Result<_, String>>()?,
        mode: mode(spec.mode),
        grace: duration_or("faults.drain.gracePeriod", spec.grace_period.as_ref(), defaults.grace)?,
        not_ready_timeout: duration::parse_optional("faults.drain.notReadyTimeout", spec.not_ready_timeout.as_ref())?,
        system_namespaces,
        gpu_pods_only: spec.gpu_pods_only,
        partial: spec.partial,
        custom: spec.custom.as_ref().map(custom_drain).transpose()?,
    })
}

/// These become parts of a URL.
fn resource(
    field: &str,
    api_version: &str,
    kind: &str,
    namespace: Option<&String>,
    condition: &str,
) -> Result<Resource, String> {
    let is_name = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    let namespace = namespace.filter(|namespace| !namespace.is_empty());
    if !api_version.splitn(2, '/').chain([kind]).chain(namespace.map(String::as_str)).all(is_name)
        || condition.is_empty()
    {
        return Err(format!(
            "{field}: give an apiVersion such as example.com/v1, a kind, a condition, and a namespace if the kind has one"
        ));
    }
    Ok(Resource {
        api_version: api_version.to_owned(),
        kind: kind.to_owned(),
        namespace: namespace.cloned(),
        condition: condition.to_owned(),
    })
}

fn custom_drain(spec: &CustomDrain) -> Result<planner::CustomDrain, String> {
    Ok(planner::CustomDrain {
        nodes: selector::convert("faults.drain.custom.nodeSelector", spec.node_selector.as_ref())?,
        resource: resource(
            "faults.drain.custom",
            &spec.api_version,
            &spec.kind,
            spec.namespace.as_ref(),
            &spec.condition,
        )?,
        // An empty status is what a resource without the condition has.
        status: spec.status.clone().filter(|status| !status.is_empty()).unwrap_or_else(|| "True".to_owned()),
        timeout: duration_or("faults.drain.custom.timeout", spec.timeout.as_ref(), SignedDuration::from_hours(1))?,
    })
}

fn repair(spec: &Repair) -> Result<planner::RepairPolicy, String> {
    let defaults = planner::RepairPolicy::default();
    let remedies =
        spec.actions.iter().flatten().map(|(name, action)| remedy(action, name).map(|it| (name.clone(), it)));
    let actions = if spec.actions.is_some() { remedies.collect::<Result<_, _>>()? } else { defaults.actions };
    if let Some(unknown) = spec.ladder.iter().flatten().find(|step| !actions.contains_key(*step)) {
        return Err(format!(
            "faults.repair.ladder: {:?} is not in faults.repair.actions; add it there",
            one_line(unknown, 64)
        ));
    }
    let provider = spec.provider.clone().unwrap_or_default();
    provider.validate()?;
    let logs_timeout = spec.collect_logs.as_ref().map(|logs| {
        let timeout =
            duration_or("faults.repair.collectLogs.timeout", logs.timeout.as_ref(), SignedDuration::from_mins(10))?;
        if logs.upload_url.as_ref().is_some_and(|url| !url.starts_with("http://") && !url.starts_with("https://")) {
            return Err("faults.repair.collectLogs.uploadURL: begin it with http:// or https://".to_owned());
        }
        Ok(timeout.max(SignedDuration::from_secs(1)))
    });
    let disabled = spec.disabled_kinds.iter().map(|kind| match kind {
        RequestKind::RebootNode => planner::RequestKind::Reboot,
        RequestKind::TerminateNode => planner::RequestKind::Terminate,
        RequestKind::GPUReset => planner::RequestKind::Reset,
        RequestKind::ExternalRemediationRequest => planner::RequestKind::External,
    });
    let exclude = spec.exclude.iter().map(|it| selector::convert("faults.repair.exclude", Some(it)));
    Ok(planner::RepairPolicy {
        actions,
        ladder: spec.ladder.clone().unwrap_or(defaults.ladder),
        window: duration_or("faults.repair.window", spec.window.as_ref(), defaults.window)?,
        reads_power: provider.redfish.is_some(),
        means: match provider {
            _ if provider == Provider::default() => Means::Pod,
            _ if provider.manual.is_some() => Means::Manual,
            _ => Means::Provider { terminates: provider.can_terminate() },
        },
        prefer_pod: spec.prefer_pod,
        exclude: exclude.collect::<Result<_, _>>()?,
        disabled: disabled.collect(),
        logs_timeout: logs_timeout.transpose()?,
    })
}

const STOCK_ACTIONS: [&str; 8] = [
    "COMPONENT_RESET",
    "CONTACT_SUPPORT",
    "REPLACE_VM",
    "RESTART_BM",
    "RESTART_VM",
    "RUN_DCGMEUD",
    "RUN_FIELDDIAG",
    "STOP_START_VM",
];

fn remedy(spec: &RepairAction, name: &str) -> Result<Remedy, String> {
    let field = format!("faults.repair.actions.{}", one_line(name, 64));
    // Any other name is a monitor's custom action, so only one that is a slip away from a stock one is refused.
    if let Some(meant) = STOCK_ACTIONS.iter().find(|stock| strsim::osa_distance(stock, name) == 1)
        && !STOCK_ACTIONS.contains(&name)
    {
        return Err(format!("{field}: no fault has this action; write {meant}"));
    }
    let group = |api_version: &str| api_version.split('/').next().unwrap_or_default().to_owned();
    let is_ours = |kind: &planner::RequestKind| {
        kind.as_str() == spec.kind
            && spec.api_version.as_ref().is_none_or(|given| group(given) == request::resource(*kind).group)
    };
    let by = match planner::RequestKind::ALL.into_iter().find(is_ours) {
        Some(kind) => Repairer::Us(kind),
        None if spec.template.is_none() => {
            return Err(format!(
                "{field}: the kind {:?} needs a template; without one, use RebootNode, TerminateNode, GPUReset or \
                 ExternalRemediationRequest",
                one_line(&spec.kind, 64)
            ));
        }
        None => {
            let [api_version, condition] =
                [&spec.api_version, &spec.condition].map(|text| text.as_deref().unwrap_or_default());
            Repairer::Other {
                resource: resource(&field, api_version, &spec.kind, spec.namespace.as_ref(), condition)?,
                timeout: duration::parse_optional(&format!("{field}.timeout"), spec.timeout.as_ref())?
                    .filter(|it| !it.is_zero()),
            }
        }
    };
    let defaults = Remedy::by(by);
    Ok(Remedy {
        group: spec.group.clone().unwrap_or(defaults.group),
        superseded_by: spec.superseded_by.clone().map_or(defaults.superseded_by, |groups| groups.into_iter().collect()),
        per_gpu: spec.per_gpu.unwrap_or(defaults.per_gpu),
        attempts: spec.attempts.and_then(|attempts| usize::try_from(attempts).ok()).unwrap_or(defaults.attempts),
        by: defaults.by,
    })
}

fn topology(spec: &Topology) -> Result<planner::Topology, String> {
    check_mark("topology", &spec.key, "")?;
    let max_domains = spec.max_domains.map(|most| usize::try_from(most).unwrap_or_default().max(1));
    Ok(planner::Topology { key: spec.key.clone(), max_domains, whole: spec.whole_domain })
}

fn jobs(spec: &Jobs) -> Result<planner::JobRules, String> {
    Ok(planner::JobRules {
        prefer_idle: spec.prefer_idle,
        together: spec.together,
        notice: duration::parse_optional("jobs.notice", spec.notice.as_ref())?.unwrap_or_default(),
        fault_notice: duration::parse_optional("jobs.faultNotice", spec.fault_notice.as_ref())?.unwrap_or_default(),
        deadline: duration::parse_optional("jobs.deadline", spec.deadline.as_ref())?,
        ignore_autoscaler_marks: spec.ignore_autoscaler_annotations,
    })
}
