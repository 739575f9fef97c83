//! Checking, showing and carrying out what an action has decided.

use std::collections::BTreeMap;
use std::io::Write as _;
use std::process::ExitCode;

use anyhow::{Error, Result, bail};
use futures::{StreamExt, stream};
use kube::Client;
use serde_json::{Value, json};

use super::scene::Scene;
use super::write::{Target, Write};
use crate::output::{Consent, Output, print};
use crate::screen::{BAD, BOLD, Screen, counted, some_of, span};

const STEPS_AT_ONCE: usize = 8;
/// How many failed checks are spelt out.
const REFUSALS: usize = 10;
/// How many subjects with the same effects are named, where they may be the whole fleet.
const SUBJECTS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum DryRun {
    None,
    Client,
    Server,
}

#[derive(Clone, Copy, clap::Args)]
pub struct ActionOptions {
    /// Only say what would be done. With server, the API server also checks your rights and the objects
    #[arg(
        long,
        value_enum,
        value_name = "WHERE",
        ignore_case = true,
        num_args = 0..=1,
        require_equals = true,
        default_value = "none",
        default_missing_value = "client"
    )]
    dry_run: DryRun,
    #[command(flatten)]
    consent: Consent,
}

/// What an action does about one node, rollout or policy.
pub struct Step {
    subject: String,
    /// What will follow. If nothing is to be changed, why not.
    effects: Vec<String>,
    /// In order. Each has the word for its result.
    changes: Vec<(Target, Write, &'static str)>,
    is_harmless: bool,
}

/// What came of all the steps.
pub struct Outcome {
    /// As the server has them.
    pub objects: Vec<Value>,
    pub has_failed: bool,
}

impl Step {
    pub fn on(subject: String) -> Self {
        Self { subject, effects: Vec::new(), changes: Vec::new(), is_harmless: false }
    }

    pub fn saying(mut self, effects: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.effects.extend(effects.into_iter().map(Into::into));
        self
    }

    pub fn doing(mut self, target: Target, write: Write, result: &'static str) -> Self {
        self.changes.push((target, write, result));
        self
    }

    /// It can end no job and undo nobody's work, so a person who named its node is not asked.
    pub fn harmless_if(self, is_harmless: bool) -> Self {
        Self { is_harmless, ..self }
    }

    fn writes(&self) -> bool {
        self.changes.iter().any(|(_, write, _)| !matches!(write, Write::Keep))
    }

    /// The objects that were written, and the error that stopped the rest.
    async fn take(&self, client: &Client, dry_run: DryRun) -> (Vec<Value>, Option<Error>) {
        let mut objects = Vec::new();
        for (target, write, _) in &self.changes {
            let sent = match dry_run {
                DryRun::Client if !matches!(write, Write::Keep) => Ok(write.manifest().cloned().unwrap_or_default()),
                _ => write.send(client, target, dry_run != DryRun::None).await,
            };
            match sent {
                Ok(object) => objects.push(object),
                Err(error) => return (objects, Some(error)),
            }
        }
        (objects, None)
    }

    /// A line for each of its first `done` changes.
    fn draw_results(&self, screen: &mut Screen, done: usize, dry_run: DryRun) {
        let because = || format!(": {}", self.effects.join("; "));
        let suffix = match dry_run {
            _ if !self.writes() => because(),
            DryRun::None => String::new(),
            DryRun::Client => " (dry run)".to_owned(),
            DryRun::Server => " (server dry run)".to_owned(),
        };
        if self.changes.is_empty() {
            screen.line(format!("{} unchanged{suffix}", self.subject));
        }
        for (target, _, result) in self.changes.iter().take(done) {
            screen.line(format!("{target} {result}{suffix}"));
        }
    }
}

impl Outcome {
    pub fn exit_code(&self) -> ExitCode {
        if self.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

impl ActionOptions {
    pub fn is_dry_run(self) -> bool {
        self.dry_run != DryRun::None
    }

    /// Changes nothing unless every step is good, the server would take every write, and the person agrees to `verb`.
    pub async fn perform(self, verb: &str, scene: &Scene, steps: Vec<Result<Step>>, output: Output) -> Result<Outcome> {
        let is_one = steps.len() == 1 && !scene.is_selected;
        let outcome = self.take_all(verb, scene, steps, output).await?;
        if !output.is_for_people() {
            match &outcome.objects[..] {
                [one] if is_one => output.show(one, |_| {})?,
                all => output.show(&json!({"apiVersion": "v1", "kind": "List", "items": all}), |_| {})?,
            }
        }
        Ok(outcome)
    }

    /// The same, for a command that prints something else than the objects.
    pub async fn take_all(
        self,
        verb: &str,
        scene: &Scene,
        steps: Vec<Result<Step>>,
        output: Output,
    ) -> Result<Outcome> {
        let steps = steps.into_iter().map(|step| step.map_err(|error| Error::msg(scene.flags.on_error(&error))));
        let mut steps = all_or_none(steps.collect())?;
        steps.iter_mut().flat_map(|step| &mut step.effects).for_each(|effect| scene.flags.add_to(effect));
        let take_all =
            |dry_run| stream::iter(&steps).map(move |step| step.take(&scene.client, dry_run)).buffered(STEPS_AT_ONCE);
        if !self.is_dry_run() {
            all_or_none(take_all(DryRun::Server).map(|(_, error)| error.map_or(Ok(()), Err)).collect().await)?;
        }

        let writing: Vec<_> = steps.iter().filter(|step| step.writes()).collect();
        tell(|screen| draw_effects(screen, &writing, usize::MAX));
        if !self.is_dry_run() && writing.iter().any(|step| scene.is_selected || !step.is_harmless) {
            self.consent.ask(&format!("{verb} {}?", subjects(&writing)))?;
        }

        let mut outcome = Outcome { objects: Vec::new(), has_failed: false };
        let mut taken = take_all(self.dry_run).zip(stream::iter(&steps));
        while let Some(((objects, error), step)) = taken.next().await {
            say(output, |screen| step.draw_results(screen, objects.len(), self.dry_run));
            outcome.objects.extend(objects);
            outcome.has_failed |= error.inspect(complain).is_some();
        }
        Ok(outcome)
    }

    /// Carries out every good step, whatever becomes of the others, and says whether all went well. `check` runs once
    /// the person has agreed, which may be long after the steps were made.
    pub async fn perform_each(
        self,
        verb: &str,
        client: &Client,
        steps: Vec<Result<Step>>,
        check: impl Future<Output = Result<()>>,
    ) -> Result<bool> {
        let writing: Vec<_> = steps.iter().flatten().filter(|step| step.writes()).collect();
        tell(|screen| draw_effects(screen, &writing, SUBJECTS));
        if !self.is_dry_run() && !writing.is_empty() {
            self.consent.ask(&format!("{verb} {}?", subjects(&writing)))?;
            check.await?;
        }

        let mut errors = Vec::new();
        let taken = stream::iter(steps.iter().flatten()).map(|step| step.take(client, self.dry_run));
        let mut taken = taken.buffered(STEPS_AT_ONCE).zip(stream::iter(steps.iter().flatten()));
        while let Some(((objects, error), step)) = taken.next().await {
            say(Output::default(), |screen| step.draw_results(screen, objects.len(), self.dry_run));
            errors.extend(error);
        }
        // They come last, so that thousands of results do not bury them.
        let errors: Vec<_> = steps.iter().filter_map(|step| step.as_ref().err()).chain(&errors).collect();
        errors.iter().copied().for_each(complain);
        Ok(errors.is_empty())
    }
}

fn all_or_none<T>(checks: Vec<Result<T>>) -> Result<Vec<T>> {
    let errors = || checks.iter().filter_map(|check| check.as_ref().err());
    errors().take(REFUSALS).for_each(complain);
    match errors().count() {
        0 => checks.into_iter().collect(),
        failed => bail!("nothing was changed, because {} failed", counted(failed, "check")),
    }
}

fn subjects(steps: &[&Step]) -> String {
    match steps {
        [one] => one.subject.clone(),
        all => format!("these {}", all.len()),
    }
}

/// Subjects with the same effects are told of together, and up to `limit` of them are named.
fn draw_effects(screen: &mut Screen, steps: &[&Step], limit: usize) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    steps.iter().for_each(|step| groups.entry(&step.effects).or_default().push(step.subject.as_str()));
    let mut groups: Vec<_> = groups.into_iter().map(|(effects, subjects)| (subjects, effects)).collect();
    groups.sort();
    for (subjects, effects) in groups {
        screen.line(span(BOLD, some_of(subjects.iter(), limit)));
        effects.iter().for_each(|effect| screen.line(format!("  - {effect}")));
    }
}

/// To standard error, which has all but the results.
pub fn tell(draw: impl FnOnce(&mut Screen)) {
    _ = anstream::stderr().write_all(Screen::drawn(draw).as_bytes());
}

/// A result. It keeps out of the way of JSON or YAML, and a reader that has gone stops no work half way.
pub fn say(output: Output, draw: impl FnOnce(&mut Screen)) {
    if output.is_for_people() { _ = print(&Screen::drawn(draw)) } else { tell(draw) }
}

pub fn complain(error: &Error) {
    tell(|screen| screen.spans([span(BAD, "error: "), format!("{error:#}").into()]));
}
