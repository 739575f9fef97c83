//! What one probe says about each code on each GPU. Pure.

mod board;
mod memory;
mod nvlink;

use crate::gpu::bus::{Bus, Card};
use crate::gpu::code::{self, Code};
use crate::gpu::fabric_manager::FabricManager;
use crate::gpu::looker::Look;
use crate::gpu::prober::{Cause, Probe};
use crate::gpu::reading::{Failure, Gpu, Recovery, Value};
use crate::gpu::rises::Rises;
use crate::gpu::stock::{Slot, Stock};

/// How many GPUs a board with NVSwitches of its own has.
const BOARD: usize = 8;
/// The fewest that a whole board has.
const BOARD_SWITCHES: usize = 4;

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
    /// It seems to be starting. That is unknown at first, and bad if it takes far too long.
    Stalled(String),
    /// It was read, and proves nothing yet.
    Undecided,
    /// It could not be read.
    Unknown(String),
    /// This GPU does not have it, or not in its present mode.
    Inapplicable,
}

pub fn judge(stock: &Stock, look: &Look, probe: &Probe, rises: &Rises, expected: Option<u8>) -> Vec<Finding> {
    let bus = &look.bus;
    let hang = match &probe.cut_short {
        None => Verdict::Good,
        Some(Cause::Hung(cause)) => Verdict::Bad(cause.clone()),
        Some(Cause::Failed(cause)) => Verdict::Unknown(cause.clone()),
    };
    let gone = stock.slots.keys().filter(|pci| !bus.contains_key(*pci)).count();
    let of_node = [
        (code::HANG, hang),
        (code::MISSING, count(bus, probe, gone, expected)),
        (code::NO_FABRIC_MANAGER, fabric_manager(look, probe)),
    ];
    let mut findings = Vec::from(of_node.map(|(code, verdict)| Finding { pci: None, code, verdict }));
    // Until a driver has taken a GPU, there is none to name.
    if let (true, Some(Cause::Failed(cause) | Cause::Hung(cause))) = (stock.slots.is_empty(), &probe.cut_short) {
        let unknown = |code| Finding { pci: None, code, verdict: Verdict::Unknown(cause.clone()) };
        findings.extend(code::of_a_gpu().map(unknown));
    }
    for (pci, slot) in &stock.slots {
        let is_alike = |card: &&Card| bus.get(pci).is_some_and(|own| own.model == card.model);
        let peers = bus.values().filter(is_alike).count() + gone;
        let verdicts = Case { pci, slot, peers, bus, probe, rises }.verdicts();
        findings.extend(verdicts.into_iter().map(|(code, verdict)| Finding { pci: Some(pci.clone()), code, verdict }));
    }
    // What can only report is no reason to call the monitor blind, which would keep a node from returning.
    for finding in findings.iter_mut().filter(|it| !it.code.is_fatal && matches!(it.verdict, Verdict::Unknown(_))) {
        finding.verdict = Verdict::Undecided;
    }
    findings
}

/// Finds a GPU that was never seen. The `gone` have been, and have faults of their own.
fn count(bus: &Bus, probe: &Probe, gone: usize, expected: Option<u8>) -> Verdict {
    let models = bus.values().map(|card| bus.values().filter(|it| it.model == card.model).count());
    let alike = models.max().unwrap_or(0) + gone;
    let (found, wanted, who) = match expected {
        Some(expected) => {
            (bus.keys().filter(|it| !bus.is_for_console(it)).count() + gone, expected.into(), "were expected")
        }
        None if bus.switches >= BOARD_SWITCHES => {
            (alike, alike.next_multiple_of(BOARD), "belong on its NVSwitch board")
        }
        // A virtual machine may have a part of a board, but only a half, a quarter or an eighth.
        None if bus.switches > 0 || probe.answers().any(|(_, gpu)| gpu.is_on_switch()) => {
            (alike, alike.next_power_of_two(), "belong on its NVSwitch fabric")
        }
        None if probe.cut_short.is_some() => return Verdict::Undecided,
        None => return Verdict::Good,
    };
    if found < wanted {
        Verdict::Bad(format!("the PCI bus has {found} GPUs, and {wanted} {who}"))
    } else {
        Verdict::Good
    }
}

/// A GB200 tray has none, since the rack's switches run it. Nor does its bus show a switch.
fn fabric_manager(look: &Look, probe: &Probe) -> Verdict {
    match look.fabric_manager {
        FabricManager::Running(_) => Verdict::Good,
        _ if probe.answers().next().is_none() => Verdict::Undecided,
        FabricManager::Ended => Verdict::Stalled("the Fabric Manager has stopped".to_owned()),
        FabricManager::NotFound if look.bus.switches > 0 => {
            Verdict::Stalled("the host has NVSwitches, and no Fabric Manager runs".to_owned())
        }
        FabricManager::NotFound | FabricManager::Unknown => Verdict::Inapplicable,
    }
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
    rises: &'a Rises,
}

impl Case<'_> {
    fn verdicts(&self) -> Vec<(Code, Verdict)> {
        let pci = self.pci;
        let all = |verdict: Verdict| code::of_a_gpu().map(|code| (code, verdict.clone())).collect();
        // What explains the GPU's silence leaves all else about it unknown.
        let only = |found: Code, message: String| {
            let verdict = |code| if code == found { Verdict::Bad } else { Verdict::Unknown };
            code::of_a_gpu().map(|code| (code, verdict(code)(message.clone()))).collect()
        };
        let unlisted = |cause: &dyn std::fmt::Display| {
            only(
                code::UNLISTED,
                format!("the GPU at {pci} is on the PCI bus, but the driver does not offer it: {cause}"),
            )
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
        let present = [(code::GONE, Verdict::Good), (code::UNLISTED, Verdict::Good)];
        let parts = [self.recovery(gpu), self.memory(gpu), self.nvlink(gpu), self.board(gpu, port_width)];
        present.into_iter().chain(parts.into_iter().flatten()).collect()
    }

    fn recovery(&self, gpu: &Gpu) -> Vec<(Code, Verdict)> {
        let asked = if gpu.failed_with(&Failure::NeedsReset) { Ok(Recovery::Reset) } else { gpu.recovery.clone() };
        // An older driver tells of no need but a reset, and does so by failing.
        let asked = asked.or_else(|it| if it == Failure::Unsupported { Ok(Recovery::None) } else { Err(it) });
        let needs = [
            (code::NEEDS_RESET, Recovery::Reset, "does not work until it is reset"),
            (code::NEEDS_REBOOT, Recovery::Reboot, "does not work until the node is rebooted"),
            (code::NEEDS_DRAIN, Recovery::DrainAndReset, "needs a reset once its jobs have ended"),
            (code::NEEDS_QUIET, Recovery::DrainPeers, "needs the traffic between GPUs to stop"),
            (code::NEEDS_IMEX, Recovery::Imex, "needs its IMEX domain to be recovered"),
        ];
        let verdict = |need, predicate| self.read("recovery action", &asked, |it| self.bad_if(*it == need, predicate));
        needs.map(|(code, need, predicate)| (code, verdict(need, predicate))).into()
    }

    fn read<T>(&self, what: &str, value: &Value<T>, judge: impl FnOnce(&T) -> Verdict) -> Verdict {
        match value {
            Ok(value) => judge(value),
            Err(Failure::Unsupported) => Verdict::Inapplicable,
            Err(failure) => Verdict::Unknown(format!("cannot read the {what} of the GPU at {}: {failure}", self.pci)),
        }
    }

    fn bad_if(&self, is_bad: bool, predicate: &str) -> Verdict {
        if is_bad { Verdict::Bad(format!("the GPU at {} {predicate}", self.pci)) } else { Verdict::Good }
    }
}
