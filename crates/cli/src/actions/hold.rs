//! `haulout hold`: a `NodeHold` with the node's name.

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use haulout_api::NodeHold;
use haulout_api::user_request::{HoldDrain, NodeHoldSpec};
use haulout_k8s::user_request::UserRequestObject;
use haulout_planner::{ClaimId, Done, DrainOverride, Person, Reason, UserRequest, UserRequestSpec};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use super::step::complain;
use super::{ActionOptions, Nodes, Scene, Step, Subject, Target, Write, foresight};
use crate::connection::Connection;
use crate::history::period;
use crate::output::Output;

/// The CRD's limit, in characters.
const LONGEST_REASON: usize = 500;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Drain {
    /// Leave its pods alone
    None,
    /// Drain it as its FleetPolicy does for a fault
    Policy,
    /// Evict its pods without waiting for jobs
    Evict,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    nodes: Nodes,
    /// Why, for whoever finds the node cordoned
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: String,
    /// End it after this long, such as 4h or 2d
    #[arg(long = "for", value_name = "DURATION", value_parser = period, conflicts_with = "until")]
    length: Option<SignedDuration>,
    /// End it at this time, such as 2027-01-15T17:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// What becomes of the node's pods
    #[arg(long, value_enum, ignore_case = true, default_value = "none")]
    drain: Drain,
    /// Let rollouts and repairs work on the node meanwhile, which may reboot it
    #[arg(long)]
    allow_work: bool,
    #[command(flatten)]
    manner: ActionOptions,
    #[command(flatten)]
    output: Output,
}

pub fn reason(text: &str) -> Result<String, String> {
    let fits = (1..=LONGEST_REASON).contains(&text.trim().chars().count());
    fits.then(|| text.trim().to_owned()).ok_or_else(|| format!("say why, in 1 to {LONGEST_REASON} characters"))
}

/// People on call are often in another zone than their shell, so none is guessed.
fn time(text: &str) -> Result<Timestamp, &'static str> {
    text.trim().parse().or(Err("write it with its zone, like 2027-01-15T17:00Z or 2027-01-15T18:00+01:00"))
}

pub async fn run(options: Options, connection: &Connection) -> Result<ExitCode> {
    let Options { nodes, reason, length, until, drain, allow_work, manner, output } = options;
    let now = Timestamp::now();
    let until = length.map(|length| now.checked_add(length)).transpose().context("--for is too long")?.or(until);
    let until = until.map(|until| Timestamp::from_second(until.as_second())).transpose()?;
    ensure!(until.is_none_or(|until| until > now), "the hold would have ended already; give a later time");
    let drain = match drain {
        Drain::None => HoldDrain::None,
        Drain::Policy => HoldDrain::Policy,
        Drain::Evict => HoldDrain::Evict,
    };
    let spec = NodeHoldSpec { node_name: String::new(), reason, until: until.map(Time), drain, allow_work };

    let scene = Scene::of(nodes, connection).await?;
    let steps =
        scene.steps(|subject| step(subject, NodeHoldSpec { node_name: subject.name().to_owned(), ..spec.clone() }));
    let mut outcome = manner.perform("Hold", &scene, steps, output).await?;
    // A hold that ended while the person was being asked stays ended, whatever its spec says now.
    for hold in outcome.objects.iter().filter(|hold| !hold["status"]["completionTime"].is_null()) {
        let name = hold["metadata"]["name"].as_str().unwrap_or_default();
        complain(&anyhow!("nodehold/{name} had just ended, so the node is not held; run this again"));
        outcome.has_failed = true;
    }
    Ok(outcome.exit_code())
}

fn step(subject: &Subject, spec: NodeHoldSpec) -> Result<Step> {
    let (target, id) = (Target::of::<NodeHold>(subject.name()), ClaimId::Hold(subject.name().to_owned()));
    let mut manifest = subject.scene.signed(target.manifest(json!(spec)));
    let asked = NodeHold::new(subject.name(), spec).to_user_requests().pop().map(|(_, asked)| asked.spec);
    let Some(UserRequestSpec::Hold(spec)) = asked else { unreachable!("a hold asks to hold its node") };
    let (created, asked) = (foresight::creation_time(subject), UserRequestSpec::Hold(spec.clone()));
    let asked = UserRequest::new(String::new(), created, asked);
    let plan = foresight::rehearse(subject, |facts| _ = facts.user_requests.insert(id.clone(), asked));
    let work = match spec.pauses_work {
        true => "gets no rollout or repair while it is held",
        false => "may be updated, repaired and rebooted while it is held",
    };
    let end = spec.until.map_or_else(|| "`haulout release`".to_owned(), |until| format!("{until:.0}"));
    let spares_pods = spec.drain == DrainOverride::Skip;
    let step = subject
        .step()
        .saying([foresight::cordon(subject, !spares_pods)])
        .saying(foresight::drain(subject, spec.drain, false))
        .saying([work.to_owned(), format!("is held until {end}")])
        .saying(foresight::obstacle(&plan, &id))
        .saying(foresight::riders(subject).into_iter().filter(|_| !spec.pauses_work))
        .harmless_if(spares_pods && spec.pauses_work);

    let is_end =
        |it: &Reason| matches!(it, Reason::Done(Done::Expired | Done::NodeGone) | Reason::Person(Person::Cancelled));
    let has_ended = subject.reasons().any(|(claim, reason)| *claim == id && is_end(reason));
    Ok(match subject.facts.user_requests.get(&id) {
        None => step.doing(target, Write::Create(manifest), "created"),
        Some(old) if old.is_finished() || has_ended => {
            step.doing(target, Write::Replace(old.uid.clone(), manifest), "created")
        }
        Some(UserRequest { spec: UserRequestSpec::Hold(old), .. })
            if haulout_planner::HoldSpec { machine: Default::default(), ..old.clone() } == spec =>
        {
            subject.step().saying(["the node is held like that already"]).doing(target, Write::Keep, "unchanged")
        }
        Some(UserRequest { uid, spec: UserRequestSpec::Hold(old), .. }) => {
            // The hold may be a colleague's, who counts on it.
            let ends_sooner = spec.until.is_some_and(|until| old.until.is_none_or(|old| until < old));
            let is_weaker = ends_sooner || old.pauses_work && !spec.pauses_work;
            (manifest["metadata"]["uid"], manifest["spec"]["until"]) = (json!(uid), json!(spec.until));
            let old = Reason::Person(Person::Held { reason: old.reason.clone(), until: old.until });
            let step = step.saying([format!("this takes the place of: {old}")]).harmless_if(spares_pods && !is_weaker);
            step.doing(target, Write::Merge(manifest), "configured")
        }
        Some(_) => unreachable!("a hold asks to hold its node"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_zone_and_a_reason_needs_words() {
        assert_eq!(time("2027-01-15t17:00z"), time(" 2027-01-15 18:00:00+01:00\r"));
        assert!(time("2027-01-15T17:00Z").is_ok() && time("2027-01-15T17:00").is_err());
        assert!(reason(" \n").is_err() && reason(&"é".repeat(501)).is_err() && reason(&"é".repeat(500)).is_ok());
    }
}
