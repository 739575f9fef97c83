//! What fires, and what must not.

use haulout_health::{Monitor, Strategy};

use crate::patterns::*;

fn xid_74(gpu: u8, link: &str, set: &[(usize, u32)]) -> HealthEvent {
    let register = |index| {
        let value: u32 = set.iter().filter(|(at, _)| *at == index).map(|(_, bit)| 1 << bit).sum();
        Entity::new(format!("REG{index}"), format!("{value:032b}"))
    };
    let mut event = with(xid(gpu, "74"), &[("NVLINK", link)]);
    event.entities_impacted.extend((0..7).map(register));
    event
}

#[test]
fn detect_01_job_teardown_is_not_a_hardware_fault() {
    let mut node = Node::new("{name: Anything, events: {codes: ['43', '45']}, count: 1}");
    for _ in 0..12 {
        node.wait(HOUR);
        node.repeat(&xid(0, "45"), 20, 1);
        node.repeat(&xid(0, "43"), 2, 1);
    }
    assert_eq!((&node.said, &node.memory), (&Vec::new(), &Memory::default()));

    // The program's own fault comes first, and lands in the same place each time.
    for _ in 0..12 {
        node.repeat(&with(xid(0, "13"), &[("GPC", "0"), ("TPC", "1")]), 1, HOUR);
        ["31", "8", "43", "45", "154"].iter().for_each(|code| node.repeat(&xid(0, code), 3, 1));
    }
    assert_eq!(node.fatal(), NOTHING);
    assert!(node.open().contains(&"RepeatedXID31OnSameGPU"));
}

#[test]
fn five_bursts_of_one_xid_on_one_gpu_fire_once() {
    let mut node = Node::new("");
    node.repeat(&xid(0, "94"), 50, 3 * MINUTE);
    node.repeat(&xid(0, "94"), 3, 3 * MINUTE + 1);
    node.repeat(&xid(1, "94"), 1, HOUR);
    node.repeat(&xid(0, "63"), 1, HOUR);
    assert_eq!(node.open(), NOTHING);

    node.repeat(&xid(0, "94"), 3, HOUR);
    let [event] = &node.said[..] else { panic!("{:?}", node.said) };
    assert_eq!(node.fatal(), ["RepeatedXIDErrorOnSameGPU"]);
    assert_eq!((event.recommended_action, Monitor::of(event)), (Action::ContactSupport, Some(Monitor::Patterns)));
    assert_eq!((&event.entities_impacted, &event.error_code[0]), (&xid(0, "").entities_impacted, &"94".to_owned()));
    assert!(event.message.contains("5 bursts within 24h"), "{}", event.message);
}

#[test]
fn bursts_leave_the_window_and_an_aftermath_is_one_burst() {
    let mut node = Node::new("");
    node.repeat(&xid(0, "94"), 20, 6 * HOUR);
    node.repeat(&xid(1, "119"), 8, 3 * HOUR);
    for _ in 0..10 {
        node.repeat(&xid(2, "94"), 1, 2 * MINUTE);
        node.repeat(&xid(2, "63"), 1, 2 * MINUTE);
    }
    assert_eq!(node.open(), NOTHING);
    node.repeat(&xid(3, "119"), 5, 3 * HOUR + 1);
    assert_eq!(node.open(), ["RepeatedXIDErrorOnSameGPU"]);
}

#[test]
fn the_rules_about_programs_tell_one_place_from_several() {
    let at = |tpc| with(xid(0, "13"), &[("GPC", "0"), ("TPC", tpc)]);
    let mut node = Node::new("");
    node.repeat(&at("1"), 1, 1);
    assert_eq!(node.open(), ["XIDErrorSoloNoBurst"]);
    node.repeat(&at("1"), 1, 15);
    assert_eq!(node.open(), NOTHING);
    node.repeat(&at("2"), 1, 16);
    assert_eq!(node.open(), ["RepeatedXID13OnDifferentGPCAndTPC"]);
    node.repeat(&at("1"), 1, 1);
    assert_eq!(node.open()[1..], ["RepeatedXID13OnSameGPCAndTPC"]);

    let mut node =
        Node::new("{name: XIDErrorSoloNoBurst, enabled: false}, {name: RepeatedXID31OnSameGPU, fatal: true}");
    node.repeat(&xid(0, "31"), 1, 1);
    node.repeat(&xid(1, "31"), 1, HOUR);
    assert_eq!(node.open(), ["RepeatedXID31OnDifferentGPU"]);
    node.repeat(&xid(1, "31"), 1, HOUR);
    assert_eq!(node.fatal(), ["RepeatedXID31OnSameGPU"]);
    assert_eq!(node.said[1].recommended_action, Action::RunDcgmeud);
}

#[test]
fn each_bit_of_xid_74_has_its_rule() {
    // After one error, after another on a second link, and after one more on the first.
    let (once, gpu, link) = ([true; 3], [false, true, true], [false, false, true]);
    let table: [(&str, usize, &[u32], [bool; 3]); 13] = [
        ("XID74Reg0SoloNVLinkError", 0, &[1, 20], once),
        ("XID74Reg0ECCParityError", 0, &[4, 5], link),
        ("RepeatedXID74Reg0HardwareIssue", 0, &[8, 9, 12, 16, 17, 24, 28], gpu),
        ("XID74Reg0SignalIntegrityError", 0, &[21, 22], once),
        ("XID74Reg0Bit27Or29Set", 0, &[27, 29], gpu),
        ("RepeatedXID74Reg2HardwareIssue", 2, &[0, 1, 2, 6], link),
        ("XID74Reg2Bit13Set", 2, &[13], once),
        ("RepeatedXID74Reg2Bit16Or19Set", 2, &[16, 19], gpu),
        ("RepeatedXID74Reg2Bit17Or18Set", 2, &[17, 18], gpu),
        ("XID74Reg3UnexpectedError", 3, &[16, 17], once),
        ("XID74Reg3Bit18Set", 3, &[18], once),
        ("XID74Reg4HardwareIssue", 4, &[18, 19, 21, 22, 24, 25, 27, 28], link),
        ("XID74Reg4ECCError", 4, &[20, 23, 26, 29], link),
    ];
    for (register, bit) in (0..7).flat_map(|register| (0..32).map(move |bit| (register, bit))) {
        let row = table.iter().find(|(_, at, bits, _)| *at == register && bits.contains(&bit));
        let mut node = Node::new("");
        for (step, link) in ["0", "1", "0"].into_iter().enumerate() {
            node.repeat(&xid_74(0, link, &[(register, bit)]), 1, 1);
            let expected = Vec::from_iter(row.filter(|row| row.3[step]).map(|row| row.0));
            assert_eq!(node.open(), expected, "register {register}, bit {bit}, step {step}");
        }
        assert_eq!(node.fatal().is_empty(), row.is_none_or(|row| row.0 == "XID74Reg4ECCError"));
    }
}

#[test]
fn alone_means_one_bit_and_no_other_fault_on_that_gpu() {
    let mut node = Node::new("");
    node.repeat(&xid_74(0, "0", &[(0, 1), (0, 20)]), 1, 1);
    node.repeat(&xid_74(0, "0", &[(0, 1), (5, 0)]), 1, 1);
    node.repeat(&xid(0, "74"), 1, 1);
    // As NVML names the same GPU.
    let entities_impacted = vec![Entity::new("PCI", "00000000:0A:00.0")];
    node.send(&[HealthEvent { entities_impacted, ..xid(0, "48") }, xid(11, "45")]);
    node.repeat(&xid_74(10, "0", &[(0, 1)]), 1, 1);
    assert_eq!(node.open(), NOTHING);
    node.repeat(&xid_74(11, "0", &[(0, 1)]), 1, 1);
    assert_eq!(node.open(), ["XID74Reg0SoloNVLinkError"]);
}

#[test]
fn the_nic_rules_count_by_pattern_and_by_port() {
    let event = |check: &str, code, port| {
        with(HealthEvent { check_name: check.into(), ..xid(0, code) }, &[("NIC", "mlx5_0"), ("NICPort", port)])
    };
    let mut node = Node::new("");
    node.repeat(&event("SysLogsNICDriverError", "access_reg_failed", "1"), 5, 1);
    node.repeat(&event("SysLogsNICDriverError", "netdev_watchdog", "1"), 5, 30 * MINUTE);
    node.repeat(&event("SysLogsNICDriverError", "module_unplugged", "1"), 2, 1);
    node.repeat(&event("InfiniBandDegradationCheck", "symbol_error", "1"), 2, 1);
    node.repeat(&event("InfiniBandDegradationCheck", "symbol_error", "2"), 1, 1);
    assert_eq!(node.open(), NOTHING);
    node.repeat(&event("SysLogsNICDriverError", "module_unplugged", "1"), 1, 1);
    node.repeat(&event("InfiniBandDegradationCheck", "port_rcv_errors", "1"), 1, 1);
    assert_eq!(node.fatal(), ["RepeatedNICDriverError", "RepeatedNICDegradation"]);
}

#[test]
fn the_fault_after_five_recoveries_asks_for_a_person_unless_one_has_stepped_in() {
    let mut node = Node::new("{name: RepeatedXIDErrorOnSameGPU, enabled: false}");
    let episode = |node: &mut Node, recovers: bool| {
        node.repeat(&xid(0, "79"), 1, 12 * HOUR);
        node.repeat(&xid(0, "119"), 3, 1);
        node.quarantine();
        // A new occurrence within the same quarantine.
        node.repeat(&xid(0, "79"), 1, HOUR);
        node.quarantine();
        assert_eq!(node.open(), NOTHING);
        if recovers {
            node.send(&[all_clear()]);
        }
        node.release();
        node.send(&[all_clear()]);
    };
    [true, true, true, true, false, true, true, true, true, true].into_iter().for_each(|it| episode(&mut node, it));
    node.repeat(&xid(0, "13"), 1, 1);
    assert_eq!(node.fatal(), NOTHING);
    node.repeat(&xid(1, "79"), 1, 1);
    assert_eq!(node.fatal(), ["MultipleRemediations"]);
}

#[test]
fn a_batch_that_is_sent_again_counts_once() {
    for rule in ["count: 3", "count: 3, gap: 10s", "count: 3, kind: Spread, across: [GPU]"] {
        for is_timed in [true, false] {
            let mut node = Node::new(&format!("{{name: Mine, events: {{codes: ['145']}}, {rule}}}"));
            let ago = |seconds| is_timed.then(|| node.now - SignedDuration::from_secs(seconds));
            let batch =
                [0, 1].map(|gpu| HealthEvent { generated_timestamp: ago(60 * i64::from(gpu)), ..xid(gpu, "145.A") });
            for _ in 0..5 {
                node.send(&batch);
                node.wait(if is_timed { HOUR } else { 5 });
            }
            assert_eq!(node.open(), NOTHING, "{rule}");
            node.repeat(&xid(2, "145"), 2, HOUR);
            assert_eq!(node.open(), ["Mine"], "{rule}");
        }
    }
}

#[test]
fn only_events_that_may_be_acted_on_or_analysed_count() {
    let signed = |monitor: Monitor| {
        let mut event = xid(0, "94");
        monitor.sign(&mut event);
        event
    };
    let strategy = |processing_strategy| HealthEvent { processing_strategy, ..xid(0, "94") };
    for (event, counts) in [
        (strategy(Strategy::StoreOnly), false),
        (strategy(Strategy::StoreAndAnalyse), true),
        (HealthEvent { is_healthy: true, ..xid(0, "94") }, false),
        (HealthEvent { agent: "health-events-analyzer".into(), ..xid(0, "94") }, false),
        (signed(Monitor::Patterns), false),
        (signed(Monitor::Nic), false),
        (signed(Monitor::KernelLog), true),
    ] {
        let mut node = Node::new("");
        node.repeat(&event, 5, HOUR);
        assert_eq!(node.said.len(), usize::from(counts), "{event:?}");
    }
}

#[test]
fn a_storm_says_little_and_leaves_a_small_memory_alone() {
    let mut node = Node::new("{name: Mine, events: {}, per: [TPC], action: NONE}");
    let mut serial = 0;
    let mut storm = |node: &mut Node| {
        let mut event = |at: usize| {
            serial += 1;
            let place = [("GPC", &*(at / 8 % 9).to_string()), ("TPC", &*format!("{at:0>200}"))];
            let event = with(xid((at % 8) as u8, "13"), &place);
            HealthEvent { generated_timestamp: Some(node.now), message: serial.to_string(), ..event }
        };
        let events: Vec<_> = (0..500).map(&mut event).collect();
        let moment = Moment { now: node.now, boot_id: "first", quarantine: None, gpus: &[] };
        node.analyzer.step(&mut node.memory, &mut node.ledger, &events, moment).len()
    };
    assert!(storm(&mut node) + storm(&mut node) < 100);
    let before = node.memory.clone();
    assert_eq!((storm(&mut node), &node.memory), (0, &before));
    assert!(serde_json::to_string(&before).unwrap().len() < 20_000);

    node.wait(24 * HOUR);
    assert_eq!((node.open(), &node.memory), (vec![], &Memory::default()));
}
