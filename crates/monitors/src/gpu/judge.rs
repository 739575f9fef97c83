//! What one probe says about each code on each GPU. Pure.

use crate::gpu::bus::{Bus, Card};
use crate::gpu::code::{self, Code};
use crate::gpu::prober::{Cause, Probe};
use crate::gpu::reading::{Fabric, Failure, Gpu, Links, Pages, Rows, Slowdown, Value, Width};
use crate::gpu::stock::{Slot, Stock};

/// A GPU can retire 64 pages in all.
const RETIRED_PAGES_LIMIT: u32 = 60;

#[derive(Debug)]
pub struct Finding {
    /// `None` for the node as a whole.
    pub pci: Option<String>,
    pub code: Code,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Good,
    Bad(String),
    /// It may be so by design, so it is told but is not fatal.
    Odd(String),
    /// It was up and seems to be starting again. That is unknown at first, and bad if it takes far too long.
    Relapsed(String),
    /// It was read, and proves nothing yet.
    Undecided,
    /// It could not be read.
    Unknown(String),
    /// This GPU does not have it, or not in its present mode.
    Inapplicable,
}

pub fn judge(stock: &Stock, bus: &Bus, probe: &Probe) -> Vec<Finding> {
    let hang = match &probe.cut_short {
        None => Verdict::Good,
        Some(Cause::Hung(cause)) => Verdict::Bad(cause.clone()),
        Some(Cause::Failed(cause)) => Verdict::Unknown(cause.clone()),
    };
    let mut findings = vec![Finding { pci: None, code: code::HANG, verdict: hang }];
    // Until a driver has taken a GPU, there is none to name.
    if let (true, Some(Cause::Failed(cause) | Cause::Hung(cause))) = (stock.slots.is_empty(), &probe.cut_short) {
        let unknown = |code| Finding { pci: None, code, verdict: Verdict::Unknown(cause.clone()) };
        findings.extend(code::OF_A_GPU.map(unknown));
    }
    let gone = stock.slots.keys().filter(|pci| !bus.contains_key(*pci)).count();
    for (pci, slot) in &stock.slots {
        let is_alike = |card: &&Card| bus.get(pci).is_some_and(|own| own.model == card.model);
        let peers = bus.values().filter(is_alike).count() + gone;
        let verdicts = Case { pci, slot, peers, bus, probe }.verdicts();
        findings.extend(verdicts.into_iter().map(|(code, verdict)| Finding { pci: Some(pci.clone()), code, verdict }));
    }
    findings
}

/// What needs neither a probe nor time to confirm: no work of this boot can have removed a GPU that it never had.
pub fn not_back(stock: &Stock, bus: &Bus, boot: &str) -> Vec<Finding> {
    let finding = |pci: &str| Finding {
        pci: Some(pci.to_owned()),
        code: code::GONE,
        verdict: Verdict::Bad(format!("the GPU at {pci} was faulty, and is not on the PCI bus after the reboot")),
    };
    stock.not_back(bus, boot).into_iter().map(finding).collect()
}

/// One GPU among its peers.
struct Case<'a> {
    pci: &'a str,
    slot: &'a Slot,
    /// How many GPUs of its model there are or should be, whichever driver has them.
    peers: usize,
    bus: &'a Bus,
    probe: &'a Probe,
}

impl Case<'_> {
    fn verdicts(&self) -> Vec<(Code, Verdict)> {
        let pci = self.pci;
        let all = |verdict: Verdict| code::OF_A_GPU.map(|code| (code, verdict.clone())).to_vec();
        // What explains the GPU's silence leaves all else about it unknown.
        let only = |found: Code, message: String| {
            let verdict = |code| if code == found { Verdict::Bad } else { Verdict::Unknown };
            code::OF_A_GPU.map(|code| (code, verdict(code)(message.clone()))).to_vec()
        };
        // Where no GPU answers, the driver is the likelier cause.
        let unlisted = |cause: &dyn std::fmt::Display| {
            let message = format!("the GPU at {pci} is on the PCI bus, but the driver does not offer it: {cause}");
            if self.probe.answers().next().is_some() {
                only(code::UNLISTED, message)
            } else {
                all(Verdict::Unknown(message))
            }
        };
        let Some(card) = self.bus.get(pci) else {
            return only(code::GONE, format!("the GPU at {pci} is no longer on the PCI bus"));
        };
        let lost = || only(code::GONE, format!("the driver has lost the GPU at {pci}"));
        let needs_reset = || only(code::NEEDS_RESET, format!("the GPU at {pci} does not work until it is reset"));
        match (self.probe.gpus.get(pci), &self.probe.cut_short) {
            (Some(Ok(gpu)), _) if gpu.failed_with(&Failure::Lost) => lost(),
            (Some(Ok(gpu)), _) => self.measure(gpu, card.port_width),
            (Some(Err(Failure::Lost)), _) => lost(),
            (Some(Err(Failure::NeedsReset)), _) => needs_reset(),
            (Some(Err(Failure::Excluded)), _) => all(Verdict::Inapplicable),
            (Some(Err(Failure::Other(cause))), _) => unlisted(cause),
            (Some(Err(failure)), _) => all(Verdict::Unknown(format!("cannot read the GPU at {pci}: {failure}"))),
            (None, Some(Cause::Failed(cause) | Cause::Hung(cause))) => all(Verdict::Unknown(cause.clone())),
            (None, None) => unlisted(&"no driver is bound to it"),
        }
    }

    fn measure(&self, gpu: &Gpu, port_width: Option<u32>) -> Vec<(Code, Verdict)> {
        let errors = |count: &u64| self.bad_if(*count > 0, &format!("has had uncorrectable memory errors: {count}"));
        let fabric = |fabric: &Fabric| match fabric {
            Fabric::Joined => Verdict::Good,
            Fabric::Starting if self.slot.reached.fabric => self.relapsed("has left the NVLink fabric"),
            Fabric::Starting => awaits_fabric(),
            Fabric::Refused(cause) => self.bad_if(true, &format!("could not join the NVLink fabric: {cause}")),
        };
        let remap_pending = |rows: &Rows| self.bad_if(rows.is_pending, "needs a reset to remap a row");
        let remap_failed = |rows: &Rows| self.bad_if(rows.has_failed, "has failed to remap a row");
        let pages_pending = |pages: &Pages| self.bad_if(pages.is_pending, "has a page to retire");
        let pages_spent = |&Pages { retired, .. }: &Pages| {
            self.bad_if(retired >= RETIRED_PAGES_LIMIT, &format!("has retired {retired} pages"))
        };
        let hot = |slowdown: &Slowdown| self.bad_if(slowdown.for_heat, "is slowed down by its heat");
        let braked = |slowdown: &Slowdown| self.bad_if(slowdown.for_power, "is slowed down by its power supply");
        vec![
            (code::GONE, Verdict::Good),
            (code::UNLISTED, Verdict::Good),
            (code::NEEDS_RESET, self.bad_if(gpu.failed_with(&Failure::NeedsReset), "does not work until it is reset")),
            (code::UNCORRECTABLE, self.read("ECC errors", &gpu.uncorrectable_errors, errors)),
            (code::REMAP_PENDING, self.read("remapped rows", &gpu.rows, remap_pending)),
            (code::REMAP_FAILED, self.read("remapped rows", &gpu.rows, remap_failed)),
            (code::PAGES_PENDING, self.read("retired pages", &gpu.pages, pages_pending)),
            (code::PAGES_SPENT, self.read("retired pages", &gpu.pages, pages_spent)),
            (code::LINK_DOWN, self.read("NVLinks", &gpu.links, |links| self.links(gpu, links))),
            (code::FABRIC, self.read("fabric state", &gpu.fabric, fabric)),
            (code::NARROW, self.read("PCIe width", &gpu.width, |width| self.width(width, port_width))),
            (code::HOT, self.read("clocks", &gpu.slowdown, hot)),
            (code::BRAKED, self.read("clocks", &gpu.slowdown, braked)),
        ]
    }

    /// Boards leave links unwired, so a link is down only if this GPU has had more, or its like on a switch has.
    fn links(&self, gpu: &Gpu, links: &Links) -> Verdict {
        let all = || self.probe.answers().map(|(_, gpu)| gpu);
        let on_switch = all().filter(|peer| peer.is_on_switch() && peer.name == gpu.name);
        let like_it = on_switch.map(|peer| peer.links_up().len()).max();
        let (up, wanted) = (links.up.len(), self.slot.most_links.max(like_it.unwrap_or(0)));
        let is_anyone_away = all().filter(|peer| peer.name == gpu.name && peer.links.is_ok()).count() < self.peers;
        if up >= wanted {
            Verdict::Good
        } else if gpu.fabric == Ok(Fabric::Starting) || all().all(|peer| peer.links_up().is_empty()) {
            let has_lost_all = up == 0 && self.slot.reached.links && !is_anyone_away;
            if has_lost_all { self.relapsed("has lost all its NVLinks") } else { awaits_fabric() }
        } else if like_it.is_none() && is_anyone_away {
            // A direct link needs the GPU at its other end.
            Verdict::Undecided
        } else {
            self.bad_if(true, &format!("has {up} of {wanted} NVLinks up"))
        }
    }

    /// The generation is not looked at, since it drops whenever a GPU idles.
    fn width(&self, width: &Width, port_width: Option<u32>) -> Verdict {
        let Width { current, max, is_saving_power } = *width;
        let (had, possible) = (self.slot.most_lanes, max.min(port_width.unwrap_or(max)));
        if current >= had.max(possible) {
            Verdict::Good
        } else if is_saving_power {
            Verdict::Undecided
        } else if current < had {
            self.bad_if(true, &format!("has {current} PCIe lanes, and had {had} before"))
        } else {
            Verdict::Odd(format!("the GPU at {} has {current} of {possible} PCIe lanes, as it always had", self.pci))
        }
    }

    fn read<T>(&self, what: &str, value: &Value<T>, judge: impl FnOnce(&T) -> Verdict) -> Verdict {
        match value {
            Ok(value) => judge(value),
            Err(Failure::Unsupported) => Verdict::Inapplicable,
            Err(failure) => Verdict::Unknown(format!("cannot read the {what} of the GPU at {}: {failure}", self.pci)),
        }
    }

    fn relapsed(&self, predicate: &str) -> Verdict {
        Verdict::Relapsed(format!("the GPU at {} {predicate}; see that the Fabric Manager runs, if any", self.pci))
    }

    fn bad_if(&self, is_bad: bool, predicate: &str) -> Verdict {
        if is_bad { Verdict::Bad(format!("the GPU at {} {predicate}", self.pci)) } else { Verdict::Good }
    }
}

fn awaits_fabric() -> Verdict {
    Verdict::Unknown("the NVLink fabric is not up yet; if that lasts, see that the Fabric Manager runs".to_owned())
}
