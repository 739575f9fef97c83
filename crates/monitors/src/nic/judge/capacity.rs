//! What a node's fabric lacks although its ports are up: speed, addresses and whole cards.

use std::collections::{BTreeMap, BTreeSet};

use haulout_api::fleet_policy::NicCheck::NicCapacityCheck;
use haulout_health::catalog::Code;
use haulout_health::catalog::nic::*;
use serde::{Deserialize, Serialize};

use super::counters::is_stuck;
use super::latches::{Latch, Subject, Verdict};
use super::{Evaluation, KnownDevice};
use crate::nic::snapshot::{Device, Gids, Layer, Link, Port};

/// What holds across boots.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PastBoots {
    /// The best rate of each port that has been up, by its device's address. Names move between boots.
    rates: BTreeMap<String, BTreeMap<u32, u16>>,
    most_devices: usize,
}

impl PastBoots {
    pub fn is_empty(&self) -> bool {
        self.rates.is_empty()
    }
}

#[derive(Clone, Copy)]
struct Place<'a> {
    name: &'a str,
    device: &'a Device,
    number: u32,
    port: &'a Port,
}

impl Place<'_> {
    fn is_up(&self) -> bool {
        self.port.link.as_ref().is_some_and(Link::is_up)
    }

    /// The same for a device in each boot.
    fn address(&self) -> &str {
        self.device.identity.address.as_deref().unwrap_or(self.name)
    }

    fn is_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.device.identity, &other.device.identity);
        (self.port.layer, &ours.model, &ours.board) == (other.port.layer, &theirs.model, &theirs.board)
    }
}

impl Evaluation<'_> {
    pub(super) fn capacity(&mut self, devices: &BTreeMap<String, KnownDevice>, history: &mut PastBoots) {
        let snapshot = self.snapshot;
        let places = snapshot.devices.iter().flat_map(|(name, device)| {
            device.ports.iter().map(move |(&number, port)| Place { name, device, number, port })
        });
        let places: Vec<_> = places.collect();
        let ports_of = |layer| places.iter().filter(|it| it.port.layer == Some(layer) && it.is_up()).count();
        let fabric =
            if ports_of(Layer::Ethernet) > ports_of(Layer::InfiniBand) { Layer::Ethernet } else { Layer::InfiniBand };

        for place in places.iter().filter(|it| it.is_up() && !it.port.is_taken) {
            let best = history.rates.entry(place.address().to_owned()).or_default().entry(place.number).or_default();
            *best = place.port.rate.unwrap_or(0).max(*best);
            if devices.get(place.name).is_some_and(|known| self.has_settled(known)) {
                let peers =
                    Vec::from_iter(places.iter().filter(|it| it.is_like(place) && it.is_up()).map(|it| it.port));
                self.port(place, &peers, *best, place.port.layer == Some(fabric));
            }
        }
        // A driver takes its cards one by one, and may itself come long after the boot.
        let has_had_time = !devices.is_empty() || snapshot.uptime.is_none_or(|uptime| uptime >= self.settings.grace);
        if has_had_time && snapshot.obscure.is_empty() && devices.values().all(|known| self.has_settled(known)) {
            self.count_ports(&places, fabric, devices);
            self.count_cards(&places, devices, history);
        }
    }

    /// `peers` includes the port itself.
    fn port(&mut self, place: &Place, peers: &[&Port], best: u16, is_of_fabric: bool) {
        let Place { name, number, port, .. } = *place;
        let most = |holds: &dyn Fn(&Port) -> bool| peers.iter().filter(|peer| holds(peer)).count() * 2 > peers.len();
        let mut found = Vec::new();
        if let Some(rate) = port.rate {
            let expected = self.settings.expected_rate.filter(|_| is_of_fabric);
            let slower = |than: &str, other| format!("runs at {rate} Gb/s, and {than} {other}");
            let usual = peers.iter().filter_map(|it| it.rate).filter(|it| most(&|peer| peer.rate >= Some(*it))).max();
            let low = match usual.filter(|usual| rate < *usual) {
                _ if expected.is_some() => None,
                Some(usual) => Some(slower("most of its like at", usual)),
                None => (rate < best).then(|| slower("once ran at", best)),
            };
            found.push((RATE_UNEXPECTED, expected.filter(|it| rate < *it).map(|it| slower("should run at", it))));
            found.push((RATE_LOW, low));
        }
        found.extend(port.gids.map(|gids| match gids {
            Gids::None => (GID_MISSING, Some("has no GID".to_owned())),
            Gids::LinkLocal if most(&|peer| peer.gids == Some(Gids::Routable)) => {
                (GID_MISSING, Some("has no GID with an IP address, unlike most of its like".to_owned()))
            }
            _ => (GID_MISSING, None),
        }));
        let is_down = port.is_interface_up == Some(false) && most(&|peer| peer.is_interface_up == Some(true));
        found.push((INTERFACE_DOWN, is_down.then(|| "is active, but its interface is down".to_owned())));

        let values = self.settings.counters.iter().filter_map(|it| Some((it, (*port.counters.get(it.name)?)?)));
        let stuck =
            Vec::from_iter(values.filter(|(limit, value)| is_stuck(limit, *value)).map(|it| it.0.name)).join(", ");
        found.push((COUNTER_STUCK, (!stuck.is_empty()).then(|| format!("has counters at their top: {stuck}"))));
        for (code, problem) in found {
            self.find(code, name, Some(number), problem.map(|problem| format!("{name} port {number} {problem}")));
        }
    }

    /// A port that waits for the subnet manager is there, and so is one that a pod has been given.
    fn count_ports(&mut self, places: &[Place], fabric: Layer, devices: &BTreeMap<String, KnownDevice>) {
        let snapshot = self.snapshot;
        let is_there = |it: &&Place| it.port.is_taken || it.port.link.as_ref().is_none_or(Link::has_carrier);
        let is_lent = |name: &&String| snapshot.are_devices_exclusive && !snapshot.devices.contains_key(*name);
        let lent =
            snapshot.on_bus.iter().filter(is_lent).filter_map(|name| devices.get(name)).flat_map(KnownDevice::layers);
        let layers = places.iter().filter(is_there).filter_map(|it| it.port.layer).chain(lent);
        let found = layers.filter(|layer| *layer == fabric).count();
        let expected = self.settings.expected_ports.filter(|expected| found < usize::from(*expected));
        let problem = expected.map(|expected| format!("{found} of the fabric's {expected} ports have a link"));
        self.find(PORTS_MISSING, "", None, problem);
    }

    /// Finds the cards that this boot has never had. The state checks tell of one that it has lost.
    fn count_cards(&mut self, places: &[Place], devices: &BTreeMap<String, KnownDevice>, history: &mut PastBoots) {
        let (snapshot, layout) = (self.snapshot, &self.snapshot.layout);
        let known = BTreeSet::from_iter(devices.keys().map(|name| layout.addresses.get(name).unwrap_or(name)));
        let is_unwatched =
            |it: &String| snapshot.left_out.contains(it) || layout.cards.contains(it) && !snapshot.unbound.contains(it);
        // People move cards and addresses change, so none is missed while there are as many as before.
        let is_whole = known.len() >= history.most_devices;
        history.rates.retain(|it, _| {
            known.contains(it) || !(is_whole || is_unwatched(it) || self.settings.exclude.is_match(it))
        });
        let earlier = Vec::from_iter(history.rates.keys().filter(|it| !known.contains(it)));
        history.most_devices = known.len() + earlier.len();
        // With no card at all the driver is not loaded. One that was lost before the reboot still has its fault.
        let is_lost = |it: &Latch| it.subject.port.is_none() && it.subject.code.is_none();
        let earlier = earlier.into_iter().filter(|_| !known.is_empty() && !self.latches.iter().any(is_lost));
        let mut missing: BTreeMap<&str, _> = earlier
            .map(|it| (it.as_str(), format!("the NIC {it} worked in an earlier boot, and is missing")))
            .collect();
        let unbound = snapshot.unbound.iter().filter(|it| !known.is_empty() && !known.contains(it));
        missing.extend(unbound.map(|it| (it.as_str(), format!("the NIC {it} is on the PCI bus, but has no driver"))));

        // Machines are built with a card for each GPU, or for every second one at most.
        let alike = places.iter().map(|it| places.iter().filter(|other| other.is_like(it)).count()).max().unwrap_or(0);
        let is_short = alike < layout.gpus && alike * 2 > layout.gpus && devices.values().all(|it| it.is_present);
        if missing.is_empty() && is_short && self.settings.expected_ports.is_none() {
            missing.insert("", format!("there are {} GPUs, but only {alike} ports of one model", layout.gpus));
        }
        let subjects = self.latches.iter().map(|latch| &latch.subject);
        let open = subjects.filter(|it| it.code.as_deref() == Some(CARD_MISSING.name)).map(|it| it.device.clone());
        for device in open.collect::<Vec<_>>() {
            self.find(CARD_MISSING, &device, None, None);
        }
        for (device, message) in missing {
            self.find(CARD_MISSING, device, None, Some(message));
        }
    }

    fn find(&mut self, code: Code, device: &str, port: Option<u32>, problem: Option<String>) {
        let verdict = match problem {
            None => Verdict::Good,
            Some(message) if code.is_fatal => Verdict::Suspect(message),
            Some(message) => Verdict::Bad { is_fatal: false, message },
        };
        self.verdicts.insert(Subject::new(NicCapacityCheck, device, port, Some(code.name)), verdict);
    }
}
