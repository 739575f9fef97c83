//! `monitors.patterns`.

use std::sync::LazyLock;

use haulout_health::text::one_line;
use haulout_health::{Action, HealthEvent};
use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MonitorMode;
use crate::GoDuration;
use crate::duration::parse_optional;

const MAX_COUNT: i32 = 32;
const MAX_WINDOW: SignedDuration = SignedDuration::from_hours(30 * 24);

static STOCK: LazyLock<Vec<PatternRule>> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("patterns/stock.yaml")).expect("a test reads them"));

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PatternMonitor {
    /// The default is Report.
    pub mode: Option<MonitorMode>,
    /// Changes to the stock rules, and rules of your own. A stock rule that is not listed keeps its defaults.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub rules: Vec<PatternRule>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PatternRule {
    /// The check that it raises. With a stock rule's name, the fields that are set replace that rule's.
    pub name: String,
    /// False turns the rule off, and ends its faults.
    pub enabled: Option<bool>,
    /// The default is Count.
    pub kind: Option<PatternKind>,
    /// The events that count. A rule of your own needs this.
    pub events: Option<PatternEvents>,
    /// What is counted apart: entity types, `GPU` for the GPU however it is named, and `code`. The default is the node
    /// as a whole.
    #[schemars(length(max = 4))]
    pub per: Option<Vec<String>>,
    /// For Spread, what must differ, in the same terms.
    #[schemars(length(max = 4))]
    pub across: Option<Vec<String>>,
    /// How many it takes. The default is 2.
    #[schemars(range(min = 1, max = 32))]
    pub count: Option<i32>,
    /// How long each one counts, up to 720h. The default is 24h.
    pub window: Option<GoDuration>,
    /// For Count and Solo: events no further apart than this are one burst, and count once. The default is 0, for none.
    pub gap: Option<GoDuration>,
    /// The default is CONTACT_SUPPORT.
    pub action: Option<Action>,
    /// Whether the fault is fatal. Where an action is set, the default is true unless that is NONE.
    pub fatal: Option<bool>,
    /// What the pattern means, for people.
    #[schemars(length(max = 512))]
    pub message: Option<String>,
}

/// Count fires on `count` events or bursts, and Spread on `count` different places. Solo fires on an event that is the
/// only one of its burst, and Alone on one whose GPU has no other fault. Remediations fires on the next event after
/// `count` quarantines that ended in a recovery.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PatternKind {
    #[default]
    Count,
    Spread,
    Solo,
    Alone,
    Remediations,
}

#[serde_with::skip_serializing_none]
#[serde_with::apply(Vec => #[serde(skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PatternEvents {
    /// The event's check is one of these. The default is any.
    #[schemars(length(max = 16))]
    pub checks: Vec<String>,
    /// Its code is one of these, where "145" also stands for 145.SUBCODE. The default is any.
    #[schemars(length(max = 64))]
    pub codes: Vec<String>,
    /// Its code is none of these.
    #[schemars(length(max = 64))]
    pub except_codes: Vec<String>,
    /// It is fatal, or it is not. The default is either.
    pub fatal: Option<bool>,
    /// Of the seven registers of its Xid 74, one bit is set, and that is one of these.
    pub register: Option<RegisterBits>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RegisterBits {
    /// The register, from 0 to 6.
    #[schemars(range(min = 0, max = 6))]
    pub index: i32,
    /// The bits, of which 0 is the lowest.
    #[schemars(length(min = 1, max = 32))]
    pub bits: Vec<i32>,
}

/// A [`PatternRule`] with its defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    pub name: String,
    pub enabled: bool,
    pub kind: PatternKind,
    pub events: PatternEvents,
    pub per: Vec<String>,
    pub across: Vec<String>,
    pub count: usize,
    pub window: SignedDuration,
    pub gap: Option<SignedDuration>,
    pub action: Action,
    pub fatal: bool,
    pub message: String,
}

impl PatternMonitor {
    /// The stock rules and then the user's, on or off. An error names the field, the cause and the remedy.
    pub fn patterns(&self) -> Result<Vec<Pattern>, String> {
        let mut patterns = STOCK.iter().map(PatternRule::resolve).collect::<Result<Vec<_>, _>>()?;
        for (at, rule) in self.rules.iter().enumerate() {
            let located = |error| format!("rules[{at}].{error}");
            if self.rules[..at].iter().any(|earlier| earlier.name == rule.name) {
                return Err(located(format!("name: {:?} is listed twice; remove one", one_line(&rule.name, 64))));
            }
            match STOCK.iter().position(|stock| stock.name == rule.name) {
                Some(stock) => patterns[stock] = rule.clone().over(STOCK[stock].clone()).resolve().map_err(located)?,
                None => patterns.push(rule.resolve().map_err(located)?),
            }
        }
        Ok(patterns)
    }

    pub(super) fn check(&self) -> Result<(), String> {
        self.patterns().map(drop)
    }
}

impl PatternRule {
    fn over(self, stock: Self) -> Self {
        Self {
            name: self.name,
            enabled: self.enabled,
            kind: self.kind.or(stock.kind),
            events: self.events.or(stock.events),
            per: self.per.or(stock.per),
            across: self.across.or(stock.across),
            count: self.count.or(stock.count),
            window: self.window.or(stock.window),
            gap: self.gap.or(stock.gap),
            fatal: self.fatal.or(stock.fatal.filter(|_| self.action.is_none())),
            action: self.action.or(stock.action),
            message: self.message.or(stock.message),
        }
    }

    fn resolve(&self) -> Result<Pattern, String> {
        use PatternKind::{Alone, Count, Solo, Spread};
        let probe = HealthEvent { check_name: self.name.clone(), ..HealthEvent::default() };
        if let Err(haulout_health::Refusal::Invalid { cause, .. }) = haulout_health::limits::for_export(vec![probe]) {
            return Err(format!("name: {cause}"));
        }
        let events = self.events.clone().ok_or_else(|| {
            format!("events: {} is no stock rule; fix its spelling and case, or say which events count", self.name)
        })?;
        let (kind, count) = (self.kind.unwrap_or_default(), self.count.unwrap_or(2));
        let (per, across) = (self.per.clone().unwrap_or_default(), self.across.clone().unwrap_or_default());
        let action = self.action.unwrap_or(Action::ContactSupport);
        let window = parse_optional("window", self.window.as_ref())?.unwrap_or(SignedDuration::from_hours(24));
        let gap = parse_optional("gap", self.gap.as_ref())?.filter(|gap| !gap.is_zero());
        let is_register = |it: &RegisterBits| {
            (0..7).contains(&it.index) && !it.bits.is_empty() && it.bits.iter().all(|bit| (0..32).contains(bit))
        };
        let mistakes = [
            (!(1..=MAX_COUNT).contains(&count), "count: it is out of range; use 1 to 32"),
            (window.as_secs() < 1 || window > MAX_WINDOW, "window: it is out of range; use 1s to 720h"),
            (gap.is_some_and(|gap| gap >= window), "gap: it is not shorter than the window; shorten it"),
            (gap.is_some() && !matches!(kind, Count | Solo), "gap: only Count and Solo have bursts; set it to 0"),
            (gap.is_none() && kind == Solo, "gap: Solo is about bursts; set one, such as 3m"),
            (across.is_empty() && kind == Spread, "across: Spread needs it; say what must differ, such as GPU"),
            (!across.is_empty() && kind != Spread, "across: only Spread uses it; set kind to Spread, or empty it"),
            (kind == Alone && per.iter().all(|it| it != "GPU"), "per: Alone is about one GPU; add GPU"),
            (action == Action::Custom, "action: a rule cannot name a custom action; choose another"),
            (!events.register.iter().all(is_register), "events.register: use an index of 0 to 6, and bits of 0 to 31"),
        ];
        if let Some((_, mistake)) = mistakes.into_iter().find(|(is_made, _)| *is_made) {
            return Err(mistake.to_owned());
        }
        Ok(Pattern {
            name: self.name.clone(),
            enabled: self.enabled.unwrap_or(true),
            kind,
            events,
            per,
            across,
            count: count.unsigned_abs() as usize,
            window,
            gap,
            action,
            fatal: self.fatal.unwrap_or(action != Action::None),
            message: self.message.clone().unwrap_or_default(),
        })
    }
}
