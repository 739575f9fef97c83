//! Counting an event, and opening the faults that it completes.

use std::cell::LazyCell;

use haulout_api::fleet_policy::{Pattern, PatternKind};
use haulout_health::{DEDUP_WINDOW, HealthEvent, Monitor};
use jiff::Timestamp;

use crate::patterns::matching::{fingerprint, is_of_checks, lingers, matches};
use crate::patterns::memory::Location;
use crate::patterns::{AGENT, Step};

enum Outcome {
    Fires,
    /// The event was not alone in its burst after all.
    Refuted,
}

impl Step<'_> {
    pub(crate) fn count(&mut self, event: &HealthEvent) {
        let now = self.moment.now;
        let at = event.generated_timestamp.filter(|at| (Timestamp::UNIX_EPOCH..now).contains(at)).unwrap_or(now);
        let print = LazyCell::new(|| fingerprint(event));
        for pattern in self.analyzer.enabled().filter(|it| is_of_checks(&it.events, event)) {
            if now.duration_since(at) >= pattern.window {
                continue;
            }
            let place = matches(&pattern.events, event).then(|| self.place(pattern, event)).flatten();
            let burst = self.extend_burst(pattern, event, place.as_ref(), at.as_second());
            let Some(place) = place else { continue };
            match self.tally(pattern, event, &place, at.as_second(), burst, || *print) {
                Some(Outcome::Fires) => self.raise(pattern, event, &place),
                Some(Outcome::Refuted) => self.end(self.open_at(pattern, &place), "More of them followed"),
                None => {}
            }
        }
    }

    pub(crate) fn place(&self, pattern: &Pattern, event: &HealthEvent) -> Option<Location> {
        Location::of(&pattern.per, event, &self.memory.gpus)
    }

    /// On a GPU, any error of the rule's checks keeps a burst going, so that one incident counts once.
    fn extend_burst(
        &mut self,
        pattern: &Pattern,
        event: &HealthEvent,
        place: Option<&Location>,
        at: i64,
    ) -> Option<i64> {
        let gap = pattern.gap?.as_secs();
        let scope = match pattern.per.iter().find(|name| *name == "GPU") {
            Some(gpu) => Location::of(std::slice::from_ref(gpu), event, &self.memory.gpus)?,
            None => place?.clone(),
        };
        self.memory.history(pattern).extend_burst(&scope, at, gap, lingers(event))
    }

    fn tally(
        &mut self,
        pattern: &Pattern,
        event: &HealthEvent,
        place: &Location,
        at: i64,
        burst: Option<i64>,
        print: impl Fn() -> u32,
    ) -> Option<Outcome> {
        // An event from before the latest burst is late, or sent again. Which burst it was of cannot be told.
        if pattern.gap.is_some() && at < burst? {
            return None;
        }
        let is_alone = pattern.kind == PatternKind::Alone && self.is_alone(event, place);
        let spot = Location::of(&pattern.across, event, &self.memory.gpus)?;
        let tally = self.memory.history(pattern).tally(place, at)?;
        if !tally.hear(at) {
            return None;
        }
        // Without a time of its own, an event that is sent again differs from a true repeat only in coming soon.
        let is_timed = event.generated_timestamp.is_some();
        let is_resent = |(earlier, identity): &(i64, u32)| {
            *identity == print() && (is_timed || at - earlier < DEDUP_WINDOW.as_secs())
        };
        let fires = match (pattern.kind, burst) {
            (PatternKind::Count, Some(start)) => {
                let is_first = tally.marks.iter().all(|(earlier, _)| *earlier < start);
                if is_first {
                    tally.mark(at, 0, pattern.count);
                }
                is_first && tally.marks.len() >= pattern.count
            }
            (PatternKind::Count, None) if tally.marks.iter().any(is_resent) => false,
            (PatternKind::Count, None) => {
                tally.mark(at, print(), pattern.count);
                tally.marks.len() >= pattern.count
            }
            (PatternKind::Spread, _) => {
                let identity = spot.identity();
                match tally.marks.iter_mut().find(|(_, known)| *known == identity) {
                    Some((seen, _)) => *seen = at.max(*seen),
                    None => tally.mark(at, identity, pattern.count),
                }
                tally.marks.sort_by_key(|(seen, _)| *seen);
                tally.marks.len() >= pattern.count
            }
            (PatternKind::Solo, start) => {
                tally.marks.retain(|(earlier, _)| Some(*earlier) >= start);
                if tally.marks.len() > 1 || tally.marks.iter().any(is_resent) {
                    return None;
                }
                tally.mark(at, print(), 2);
                return Some(if tally.marks.len() == 1 { Outcome::Fires } else { Outcome::Refuted });
            }
            (PatternKind::Alone, _) => is_alone,
            // Its marks come from the quarantine, and the fault that the last of them stands for is not the next.
            (PatternKind::Remediations, _) => {
                tally.marks.len() >= pattern.count && tally.marks.iter().all(|(recovered, _)| *recovered <= at)
            }
        };
        fires.then_some(Outcome::Fires)
    }

    fn is_alone(&self, event: &HealthEvent, place: &Location) -> bool {
        let mut others = self.ledger.health().faults.iter().map(|fault| &fault.event);
        !others.any(|other| {
            other.error_code != event.error_code
                && self.analyzer.heeds(other)
                && self.memory.gpus.name(other).is_some_and(|gpu| gpu == place.gpu())
        })
    }

    fn raise(&mut self, pattern: &Pattern, cause: &HealthEvent, place: &Location) {
        let now = self.moment.now;
        // The ledger may have dropped the last one for room, or refused it. A storm must not ask again with each event.
        let fired = self.memory.tally(&pattern.name, place).and_then(|tally| tally.fired);
        if fired.is_some_and(|at| now.as_second().abs_diff(at) < DEDUP_WINDOW.as_secs().unsigned_abs()) {
            return;
        }
        if let Some(tally) = self.memory.history(pattern).tallies.get_mut(place) {
            tally.fired = Some(now.as_second());
        }
        let earlier = self.open_at(pattern, place);
        let is_same = |it: &HealthEvent| (it.is_fatal, it.recommended_action) == (pattern.fatal, pattern.action);
        let stands = |it: &HealthEvent| is_same(it) || it.is_fatal && !pattern.fatal;
        if earlier.iter().any(|fault| stands(&fault.event) && !self.memory.dismissed.contains(&fault.id)) {
            return;
        }

        let mut event = HealthEvent {
            version: 1,
            agent: AGENT.to_owned(),
            component_class: cause.component_class.clone(),
            check_name: pattern.name.clone(),
            is_fatal: pattern.fatal,
            message: message(pattern, cause),
            recommended_action: pattern.action,
            error_code: cause.error_code.clone(),
            entities_impacted: cause.entities_impacted.clone(),
            metadata: cause.metadata.clone(),
            generated_timestamp: Some(now),
            node_name: cause.node_name.clone(),
            ..HealthEvent::default()
        };
        Monitor::Patterns.sign(&mut event);
        let mut next = self.ledger.clone();
        next.close(&earlier.into_iter().map(|fault| fault.id).collect::<Vec<_>>());
        if next.record(vec![event.clone()], self.moment.boot_id, now).is_ok() {
            *self.ledger = next;
            self.said.push(event);
        }
    }
}

fn message(pattern: &Pattern, cause: &HealthEvent) -> String {
    let Pattern { count, window, .. } = pattern;
    let evidence = match pattern.kind {
        PatternKind::Count if pattern.gap.is_some() => format!("{count} bursts within {window:#}"),
        PatternKind::Count => format!("{count} within {window:#}"),
        PatternKind::Spread => format!("{count} places within {window:#}"),
        PatternKind::Solo => "once in its burst".to_owned(),
        PatternKind::Alone => "the only fault of its GPU".to_owned(),
        PatternKind::Remediations => format!("{count} recoveries within {window:#}"),
    };
    format!("{} ({evidence}). Last: {}", pattern.message, cause.summary()).trim_start().to_owned()
}
