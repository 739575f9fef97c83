//! `monitors.nic`.

use haulout_health::text::one_line;
use jiff::SignedDuration;
use regex::{RegexSet, RegexSetBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MonitorMode;
use crate::GoDuration;
use crate::duration::parse_optional;

#[serde_with::skip_serializing_none]
#[serde_with::apply(Vec => #[serde(skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NicMonitor {
    /// The default is Report.
    pub mode: Option<MonitorMode>,
    /// The time between polls, from 10ms to 10m. The default is 1s.
    pub interval: Option<GoDuration>,
    /// How long after a boot, or after a device appears, its ports raise nothing. The default is 5m.
    pub grace: Option<GoDuration>,
    /// A poll that takes longer makes the monitor blind. The default is 30s.
    pub read_timeout: Option<GoDuration>,
    /// Regular expressions. A device is left out if one is found in its name.
    #[schemars(length(max = 64))]
    pub exclude: Vec<String>,
    /// Regular expressions. If there are any, exactly the devices that they match are watched, whatever they are.
    #[schemars(length(max = 64))]
    pub include: Vec<String>,
    /// How many ports each node has on its fabric, which is the link layer of most watched ports. Fewer is a fault.
    pub expected_ports: Option<u8>,
    /// The rate of each of those ports, in Gb/s. A slower one is a fault.
    pub expected_rate: Option<u16>,
    /// The checks that do not run.
    #[schemars(length(max = 6))]
    pub disabled_checks: Vec<NicCheck>,
    /// Changes to the counters. One that is not listed keeps its defaults.
    #[schemars(length(max = 64))]
    pub counters: Vec<NicCounter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum NicCheck {
    InfiniBandStateCheck,
    EthernetStateCheck,
    InfiniBandCharDeviceCheck,
    InfiniBandDegradationCheck,
    EthernetDegradationCheck,
    NicCapacityCheck,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NicCounter {
    /// The counter, such as link_downed.
    pub name: String,
    /// Whether it is watched. The default for a listed counter is true.
    pub enabled: Option<bool>,
    /// It may rise by this much and no more. A counter that is off by default needs one.
    pub threshold: Option<f64>,
    /// The time in which it may rise by the threshold.
    pub per: Option<CounterPeriod>,
    /// Whether a breach is fatal.
    pub fatal: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CounterPeriod {
    Poll,
    Second,
    Minute,
    Hour,
}

/// A [`NicMonitor`] with its defaults filled in.
#[derive(Clone, Debug)]
pub struct NicSettings {
    pub interval: SignedDuration,
    pub grace: SignedDuration,
    pub read_timeout: SignedDuration,
    pub exclude: RegexSet,
    pub include: RegexSet,
    pub expected_ports: Option<u8>,
    pub expected_rate: Option<u16>,
    pub disabled_checks: Vec<NicCheck>,
    /// Those that are watched.
    pub counters: Vec<CounterLimit>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CounterLimit {
    pub name: &'static str,
    pub file: CounterFile,
    pub threshold: f64,
    pub per: CounterPeriod,
    pub fatal: bool,
}

/// A folder and a file in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CounterFile {
    Port(&'static str, &'static str),
    Interface(&'static str, &'static str),
}

/// A name, its file, its limit if it is on by default, and whether a breach is fatal.
type StockCounter = (&'static str, CounterFile, Option<(f64, CounterPeriod)>, bool);

const COUNTERS: [StockCounter; 33] = {
    use CounterFile::{Interface, Port};
    use CounterPeriod::{Hour, Minute, Poll, Second};
    const fn port(folder: &'static str, name: &'static str, limit: Option<(f64, CounterPeriod)>) -> StockCounter {
        (name, Port(folder, name), limit, false)
    }
    const fn statistic(name: &'static str) -> StockCounter {
        (name, Interface("statistics", name), None, false)
    }
    /// AWS warns when a rise empties a bucket of this size, which refills by one a second.
    const fn efa(name: &'static str, bucket: f64) -> StockCounter {
        port("hw_counters", name, Some((bucket + 60.0, Minute)))
    }
    const fn fatal((name, file, limit, _): StockCounter) -> StockCounter {
        (name, file, limit, true)
    }
    [
        fatal(port("counters", "link_downed", Some((0.0, Poll)))),
        fatal(port("counters", "excessive_buffer_overrun_errors", Some((0.0, Poll)))),
        fatal(port("counters", "local_link_integrity_errors", Some((0.0, Poll)))),
        // A peer that is slow to post its buffers raises it, as a crashed job's does.
        port("hw_counters", "rnr_nak_retry_err", Some((0.0, Poll))),
        ("symbol_error_fatal", Port("counters", "symbol_error"), Some((120.0, Hour)), true),
        port("counters", "symbol_error", Some((10.0, Second))),
        port("counters", "port_rcv_errors", Some((10.0, Second))),
        port("hw_counters", "roce_slow_restart", Some((10.0, Second))),
        port("counters", "link_error_recovery", Some((5.0, Minute))),
        port("hw_counters", "local_ack_timeout_err", Some((1.0, Second))),
        port("counters", "port_xmit_discards", Some((100.0, Second))),
        ("carrier_changes", Interface("", "carrier_changes"), Some((2.0, Poll)), false),
        efa("rx_drops", 100.0),
        efa("rdma_read_wr_err", 100.0),
        efa("rdma_write_wr_err", 100.0),
        efa("unresponsive_remote_events", 100.0),
        efa("impaired_remote_conn_events", 100.0),
        efa("retrans_timeout_events", 100.0),
        efa("retrans_pkts", 1e3),
        efa("retrans_bytes", 1e6),
        fatal(port("hw_counters", "req_transport_retries_exceeded", None)),
        port("counters", "port_rcv_discards", None),
        port("counters", "port_rcv_remote_physical_errors", None),
        port("counters", "port_rcv_switch_relay_errors", None),
        port("counters", "port_xmit_wait", None),
        port("hw_counters", "implied_nak_seq_err", None),
        port("hw_counters", "out_of_sequence", None),
        port("hw_counters", "packet_seq_err", None),
        statistic("rx_crc_errors"),
        statistic("rx_errors"),
        statistic("rx_missed_errors"),
        statistic("tx_carrier_errors"),
        statistic("tx_errors"),
    ]
};

impl NicMonitor {
    /// The name of every counter that can be watched.
    pub fn counter_names() -> impl Iterator<Item = &'static str> {
        COUNTERS.iter().map(|counter| counter.0)
    }

    /// An error names the field, the cause and the remedy.
    pub fn settings(&self) -> Result<NicSettings, String> {
        let (least, minutes) = (SignedDuration::from_millis(10), SignedDuration::from_mins);
        let duration = |field, text: &Option<GoDuration>, default, least, most| {
            let value = parse_optional(field, text.as_ref())?.unwrap_or(SignedDuration::from_secs(default));
            let is_fit = (least..=most).contains(&value);
            is_fit.then_some(value).ok_or(format!("{field}: {value:#} is out of range; use {least:#} to {most:#}"))
        };
        Ok(NicSettings {
            interval: duration("interval", &self.interval, 1, least, minutes(10))?,
            grace: duration("grace", &self.grace, 300, SignedDuration::ZERO, minutes(24 * 60))?,
            read_timeout: duration("readTimeout", &self.read_timeout, 30, least, minutes(60))?,
            exclude: expressions("exclude", &self.exclude)?,
            include: expressions("include", &self.include)?,
            expected_ports: self.expected_ports,
            expected_rate: self.expected_rate,
            disabled_checks: self.disabled_checks.clone(),
            counters: self.limits()?,
        })
    }

    fn limits(&self) -> Result<Vec<CounterLimit>, String> {
        for (at, NicCounter { name, threshold, .. }) in self.counters.iter().enumerate() {
            if Self::counter_names().all(|known| known != name) {
                let (name, known) = (one_line(name, 64), Self::counter_names().collect::<Vec<_>>().join(", "));
                return Err(format!("counters[{at}].name: there is no counter {name:?}; use one of {known}"));
            }
            if self.counters[..at].iter().any(|earlier| earlier.name == *name) {
                return Err(format!("counters[{at}].name: {name} is listed twice; remove one"));
            }
            if threshold.is_some_and(|it| !(0.0..f64::INFINITY).contains(&it)) {
                return Err(format!("counters[{at}].threshold: it is out of range; use a number from 0 up"));
            }
        }
        let mut limits = Vec::new();
        for (name, file, limit, fatal) in COUNTERS {
            let stock = limit.map(|(threshold, per)| CounterLimit { name, file, threshold, per, fatal });
            match self.counters.iter().enumerate().find(|(_, it)| it.name == name) {
                None => limits.extend(stock),
                Some((_, NicCounter { enabled: Some(false), .. })) => {}
                Some((at, change)) => {
                    let threshold = change.threshold.or(stock.map(|it| it.threshold));
                    let threshold =
                        threshold.ok_or_else(|| format!("counters[{at}].threshold: {name} has no default; set one"))?;
                    let per = change.per.or(stock.map(|it| it.per)).unwrap_or(CounterPeriod::Poll);
                    limits.push(CounterLimit { name, file, threshold, per, fatal: change.fatal.unwrap_or(fatal) });
                }
            }
        }
        Ok(limits)
    }

    pub(super) fn check(&self) -> Result<(), String> {
        self.settings().map(drop)
    }
}

fn expressions(field: &str, texts: &[String]) -> Result<RegexSet, String> {
    if let Some(at) = texts.iter().position(|text| text.trim().is_empty()) {
        return Err(format!("{field}[{at}]: it is blank; write a regular expression, or remove it"));
    }
    let built = RegexSetBuilder::new(texts).size_limit(1 << 20).build();
    built.map_err(|error| format!("{field}: {}; fix that expression", one_line(&error.to_string(), 200)))
}
