//! The state of ports, and what is missing.

use std::collections::BTreeMap;

use haulout_api::fleet_policy::NicCheck::{EthernetStateCheck, InfiniBandCharDeviceCheck, InfiniBandStateCheck};

use super::latches::{Subject, Verdict};
use super::{Evaluation, KnownDevice};
use crate::nic::snapshot::{Layer, Link, Snapshot};

/// How a card compares with most others of its role.
#[derive(Clone, Copy)]
enum LinkState {
    Level,
    Behind { up: usize, usual: usize },
}

impl Evaluation<'_> {
    pub(super) fn links(&mut self, devices: &BTreeMap<String, KnownDevice>) {
        let standings = standings(self.snapshot);
        let is_cabled = |name: &str, number, known: &KnownDevice| {
            let mut latches =
                self.latches.iter().filter(|it| it.subject.device == name && it.subject.port == Some(number));
            known.ports.get(&number).is_some_and(|port| port.was_up) || latches.any(|latch| latch.was_up)
        };
        let mut ports = Vec::new();
        for (name, known) in devices {
            let Some(device) = self.snapshot.devices.get(name) else {
                // A driver that is being reloaded lets go of its devices one by one, and a pod may have been given one.
                let may_return = self.snapshot.on_bus.contains(name)
                    && (!self.has_settled(known) || self.snapshot.are_devices_exclusive);
                let layer = known.layers().next().filter(|_| !known.is_present && !may_return);
                let missing = Verdict::Suspect(format!("{name} is gone from /sys/class/infiniband"));
                self.verdicts.extend(layer.map(|it| (Subject::new(it.state_check(), name, None, None), missing)));
                continue;
            };
            for latch in self.latches.iter().filter(|it| it.subject.device == *name && it.subject.port.is_none()) {
                // A device that is back has yet to show that it works.
                let works = device.ports.values().any(|port| port.link.as_ref().is_some_and(Link::is_up));
                let is_over = works || self.has_settled(known) && device.ports.values().all(|it| it.link.is_some());
                if is_over && matches!(latch.subject.check, InfiniBandStateCheck | EthernetStateCheck) {
                    self.verdicts.insert(latch.subject.clone(), Verdict::Good);
                }
            }
            let numbers = device.ports.keys().chain(known.ports.keys().filter(|it| !device.ports.contains_key(it)));
            let numbers: Vec<_> = numbers.copied().collect();
            for number in if numbers.is_empty() { vec![1] } else { numbers } {
                let port = device.ports.get(&number);
                let seen = port.and_then(|port| port.layer.zip(port.link.as_ref()));
                if port.is_some_and(|port| port.is_taken) && seen.is_some_and(|(_, link)| !link.is_up()) {
                    continue;
                }
                ports.push((name, known, number, seen, is_cabled(name, number, known)));
            }
        }

        for &(name, known, number, seen, is_cabled) in &ports {
            let Some((layer, link)) = seen else {
                let checks = match known.ports.get(&number) {
                    Some(port) => vec![port.layer.state_check(), port.layer.counter_check()],
                    None => vec![InfiniBandStateCheck, EthernetStateCheck],
                };
                self.cannot_read(checks, &format!("the state of {name} port {number}"));
                continue;
            };
            // Where a port that was up explains the card's shortfall, its empty neighbour is not to blame.
            let is_explained = || {
                let mut down = ports.iter().filter(|it| it.4 && it.3.is_some_and(|(_, link)| !link.is_up()));
                down.any(|(other, ..)| card(self.snapshot, other) == card(self.snapshot, name))
            };
            let message = format!("{name} port {number} is not up: {}", link.words);
            let verdict = match standings.get(card(self.snapshot, name)) {
                _ if link.is_up() => Verdict::Good,
                _ if !self.has_settled(known) => continue,
                _ if is_cabled && link.is_dead(layer) => Verdict::Bad { is_fatal: true, message },
                Some(LinkState::Behind { up, usual }) if is_cabled || !is_explained() => {
                    Verdict::Suspect(format!("{message}; its card has {up} active ports, and its peers have {usual}"))
                }
                _ if (is_cabled || link.has_carrier()) && layer == Layer::InfiniBand => {
                    Verdict::Bad { is_fatal: false, message }
                }
                Some(LinkState::Level) if !is_cabled => Verdict::Good,
                _ => continue,
            };
            self.verdicts.insert(Subject::new(layer.state_check(), name, Some(number), None), verdict);
        }
    }

    pub(super) fn char_devices(&mut self, devices: &BTreeMap<String, KnownDevice>) {
        let snapshot = self.snapshot;
        for (name, known) in devices {
            let Some(device) = snapshot.devices.get(name) else { continue };
            let ports = device.ports.iter().filter(|(_, port)| port.layer == Some(Layer::InfiniBand));
            // A virtual function cannot run a subnet manager, and some platforms make no issm device at all.
            let has_no_issm = snapshot.char_devices.get("issm").is_some_and(|owners| owners.is_empty());
            let kinds = if device.identity.is_virtual || has_no_issm { &["umad"][..] } else { &["umad", "issm"] };
            let expected = ports.flat_map(|(number, _)| kinds.iter().map(|kind| (*kind, Some(*number))));
            for (kind, port) in expected.chain([("uverbs", None)]) {
                let verdict = match snapshot.char_devices.get(kind) {
                    Some(owners) if owners.contains(&(name.clone(), port)) => Verdict::Good,
                    _ if !self.has_settled(known) => continue,
                    Some(_) => Verdict::Suspect(format!("{name} has no {kind} device, so programs cannot open it")),
                    None => {
                        let module = if kind == "uverbs" { "ib_uverbs" } else { "ib_umad" };
                        let cause = format!("cannot list the {kind} devices; load {module}, or disable this check");
                        self.unread.entry(InfiniBandCharDeviceCheck).or_insert(cause);
                        continue;
                    }
                };
                self.verdicts.insert(Subject::new(InfiniBandCharDeviceCheck, name, port, Some(kind)), verdict);
            }
        }
    }
}

/// The functions of one card share an address up to the dot.
fn card<'a>(snapshot: &'a Snapshot, device: &'a str) -> &'a str {
    let address = snapshot.layout.addresses.get(device);
    address.and_then(|address| address.split_once('.')).map_or(device, |(slot, _)| slot)
}

/// A card has none unless more than half of its role agree on a number of active ports, and that is not zero.
fn standings(snapshot: &Snapshot) -> BTreeMap<&str, LinkState> {
    #[derive(Default)]
    struct Card<'a> {
        role: Vec<(Option<Layer>, Option<&'a String>, bool)>,
        up: usize,
        is_unread: bool,
    }

    let mut cards = BTreeMap::<_, Card>::new();
    for (name, device) in &snapshot.devices {
        let card = cards.entry(card(snapshot, name)).or_default();
        for port in device.ports.values() {
            card.role.push((port.layer, device.identity.model.as_ref(), snapshot.layout.beside_gpus.contains(name)));
            card.up += usize::from(port.link.as_ref().is_some_and(Link::is_up));
            card.is_unread |= port.link.is_none();
        }
    }
    let standing = |card: &Card| {
        let peers: Vec<_> = cards.values().filter(|peer| peer.role == card.role).collect();
        let votes = |up| peers.iter().filter(|peer| peer.up == up && !peer.is_unread).count();
        let usual = (1..=card.role.len()).find(|up| votes(*up) * 2 > peers.len())?;
        Some(if card.up < usual { LinkState::Behind { up: card.up, usual } } else { LinkState::Level })
    };
    let readable = cards.iter().filter(|(_, card)| !card.is_unread);
    readable.filter_map(|(name, card)| Some((*name, standing(card)?))).collect()
}
