//! A GPU's PCIe link, heat, power and InfoROM.

use super::{Case, Verdict};
use crate::gpu::code::{self, Code};
use crate::gpu::reading::{Failure, Gpu, Replays, Slowdown, Width};
use crate::gpu::rises::Counter;

impl Case<'_> {
    pub(super) fn board(&self, gpu: &Gpu, port_width: Option<u32>) -> Vec<(Code, Verdict)> {
        let hot = |it: &Slowdown| self.bad_if(it.for_heat, "is slowed down by its heat");
        let warm = |it: &Slowdown| {
            let is_slowed = it.mildly_for_heat || self.rises.in_a_minute(gpu, Counter::TimeSlowed) > 0.0;
            self.bad_if(is_slowed, "has had its clocks lowered for heat")
        };
        let margin = |margin: &i64| self.bad_if(*margin < 0, &format!("is {} °C past its slowdown limit", -margin));
        let braked = |it: &Slowdown| self.bad_if(it.for_power, "is slowed down by its power supply");
        let power = match &gpu.milliwatts {
            Err(Failure::Other(cause)) => self.bad_if(true, &format!("does not tell its power draw: {cause}")),
            read => self.read("power draw", read, |_| Verdict::Good),
        };
        let inforom = gpu.is_inforom_corrupt.as_ref().map_or(Verdict::Undecided, |is_corrupt| {
            self.read("InfoROM", is_corrupt, |it| self.bad_if(*it, "has a corrupt InfoROM"))
        });
        vec![
            (code::NARROW, self.read("PCIe width", &gpu.width, |width| self.width(width, port_width))),
            (code::REPLAYS, self.read("PCIe replays", &gpu.replays, |replays| self.replays(gpu, replays))),
            (code::HOT, self.read("clocks", &gpu.slowdown, hot)),
            (code::WARM, self.read("clocks", &gpu.slowdown, warm)),
            (code::MARGIN, self.read("temperature", &gpu.margin, margin)),
            (code::BRAKED, self.read("clocks", &gpu.slowdown, braked)),
            (code::NO_POWER_READING, power),
            (code::INFOROM, inforom),
        ]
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

    /// PCIe allows one error in 1e12 bits.
    fn replays(&self, gpu: &Gpu, replays: &Replays) -> Verdict {
        let gigatransfers = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0][replays.generation.clamp(1, 6) as usize - 1];
        let lanes = gpu.width.as_ref().map_or(16, |width| width.max);
        let (rate, limit) =
            (self.rises.in_a_minute(gpu, Counter::Replays), f64::ceil(f64::from(lanes) * gigatransfers * 0.06));
        self.bad_if(rate > limit, &format!("has had {rate:.0} PCIe replays in a minute, and the limit is {limit}"))
    }
}
