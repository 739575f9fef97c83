//! A GPU's NVLinks, and the fabric behind them.

use super::{Case, Verdict};
use crate::gpu::code::{self, Code};
use crate::gpu::reading::{Fabric, Failure, Gpu, LinkErrors, Links};
use crate::gpu::rises::Counter;

const CRC_ERRORS_A_SECOND: f64 = 100.0;
const MAX_BIT_ERROR_RATIO: f64 = 1e-12;
/// How Blackwell writes that there were none. Others write a smaller number still.
const NO_SYMBOL_ERRORS: f64 = 15e-238;

/// Two bits each of the health mask, from the lowest, in which 1 is true and 2 is false.
const TROUBLES: [&str; 4] =
    ["degraded bandwidth", "a route in recovery", "an unhealthy route", "an access timeout in recovery"];

impl Case<'_> {
    pub(super) fn nvlink(&self, gpu: &Gpu) -> Vec<(Code, Verdict)> {
        let errors = gpu.links.clone().and_then(|links| links.errors.ok_or(Failure::Unsupported));
        let of_errors = |judge: &dyn Fn(&LinkErrors) -> (bool, String)| {
            self.read("NVLinks", &errors, |errors| {
                let (is_bad, predicate) = judge(errors);
                self.bad_if(is_bad, &predicate)
            })
        };
        let [critical, crc] = [Counter::LinkErrors, Counter::LinkCrcErrors].map(|it| self.rises.latest(gpu, it));
        let rising =
            |it: &LinkErrors| (critical > 0.0, format!("keeps counting NVLink errors: {} so far", it.critical));
        let corrupt = |_: &LinkErrors| (crc >= CRC_ERRORS_A_SECOND, format!("has {crc:.0} NVLink CRC errors a second"));
        let bits = |&LinkErrors { bit_error_ratio: ratio, .. }: &LinkErrors| {
            (ratio > MAX_BIT_ERROR_RATIO, format!("has an NVLink with a bit error ratio of {ratio:e}"))
        };
        let symbols = |&LinkErrors { symbol_error_ratio: ratio, .. }: &LinkErrors| {
            (ratio > NO_SYMBOL_ERRORS, format!("has an NVLink with a symbol error ratio of {ratio:e}"))
        };
        let any = |it: &LinkErrors| {
            let count = it.critical.saturating_add(it.crc).saturating_add(it.minor);
            (count > 0, format!("has counted NVLink errors: {count}"))
        };
        vec![
            (code::LINK_DOWN, self.read("NVLinks", &gpu.links, |links| self.links(gpu, links))),
            (code::FABRIC, self.read("fabric state", &gpu.fabric, |fabric| self.fabric(gpu, fabric))),
            (code::FABRIC_HEALTH, self.read("fabric state", &gpu.fabric, |fabric| self.fabric_health(fabric))),
            (code::LINK_ERRORS, of_errors(&rising)),
            (code::LINK_CRC, of_errors(&corrupt)),
            (code::LINK_BIT_ERRORS, of_errors(&bits)),
            (code::LINK_SYMBOL_ERRORS, of_errors(&symbols)),
            (code::LINK_HISTORY, of_errors(&any)),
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
            if has_lost_all { self.stalled("has lost all its NVLinks") } else { awaits_fabric() }
        } else if like_it.is_none() && is_anyone_away {
            // A direct link needs the GPU at its other end.
            Verdict::Undecided
        } else {
            self.bad_if(true, &format!("has {up} of {wanted} NVLinks up"))
        }
    }

    fn fabric(&self, gpu: &Gpu, fabric: &Fabric) -> Verdict {
        match fabric {
            // In these four bits, 0 is unsupported and 1 is no fault.
            Fabric::Joined(mask) => match mask >> 8 & 0xf {
                0 | 1 => Verdict::Good,
                cause => {
                    self.bad_if(true, &format!("is in a misconfigured NVLink fabric: {}", misconfiguration(cause)))
                }
            },
            Fabric::Starting if self.slot.reached.fabric => self.stalled("has left the NVLink fabric"),
            Fabric::Starting if gpu.is_persistent => self.stalled("has not joined the NVLink fabric"),
            // The probe itself has just started it.
            Fabric::Starting => awaits_fabric(),
            Fabric::Refused(cause) => self.bad_if(true, &format!("could not join the NVLink fabric: {cause}")),
        }
    }

    fn fabric_health(&self, fabric: &Fabric) -> Verdict {
        let Fabric::Joined(mask) = fabric else { return Verdict::Undecided };
        let troubles: Vec<_> = (0..).zip(TROUBLES).filter(|(at, _)| mask >> (2 * at) & 3 == 1).map(|it| it.1).collect();
        self.bad_if(!troubles.is_empty(), &format!("has {} in the NVLink fabric", troubles.join(" and ")))
    }

    fn stalled(&self, predicate: &str) -> Verdict {
        Verdict::Stalled(format!("the GPU at {} {predicate}; see that the Fabric Manager runs, if any", self.pci))
    }
}

fn misconfiguration(cause: u32) -> String {
    match cause {
        2 => "the system's GUID is wrong".to_owned(),
        3 => "the chassis's serial is wrong".to_owned(),
        4 => "it has no partition".to_owned(),
        5 => "it has too few links".to_owned(),
        6 => "its firmware does not fit".to_owned(),
        _ => format!("cause {cause}"),
    }
}

fn awaits_fabric() -> Verdict {
    Verdict::Unknown("the NVLink fabric is not up yet; if that lasts, see that the Fabric Manager runs".to_owned())
}
