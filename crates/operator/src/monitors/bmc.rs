//! Turns what BMCs say of fans and power supplies into findings.

use std::time::Duration;

use haulout_health::{Entity, HealthEvent, Monitor, MonitorStatus};
use haulout_providers::{Alarm, Error, Machine, Sensors};
use tokio::time::sleep;

use crate::monitors::board::{BoardWriter, Finding, Member, Roster};

/// BMCs are slow, and these faults only report.
const INTERVAL: Duration = Duration::from_mins(10);

pub async fn run(place: BoardWriter, mut sensors: Sensors) {
    let mut board = place.board.subscribe();
    loop {
        let machines: Vec<_> = {
            let Ok(board) = board.wait_for(|board| matches!(board.roster, Roster::Listed(_))).await else { return };
            let members = board.members().filter(|(_, member)| member.pool.as_ref() == Some(&place.pool));
            let machine = |(node, member): (&String, &Member)| Machine {
                node: node.clone(),
                system_uuid: member.system_uuid.clone(),
                ..Machine::default()
            };
            members.map(machine).collect()
        };
        match sensors.poll(&machines).await {
            Err(error) => place.set_status(MonitorStatus::blind(&error.to_string(), [])),
            Ok(answers) => {
                let findings = answers.into_iter().filter_map(|(node, it)| Some((node.clone(), finding(node, it)?)));
                place.update(|report| {
                    let earlier = std::mem::replace(&mut report.findings, findings.collect());
                    report.set_status(MonitorStatus::WATCHING) || earlier != report.findings
                });
            }
        }
        sleep(INTERVAL).await;
    }
}

fn finding(node: String, answer: Result<Vec<Alarm>, Error>) -> Option<Finding> {
    let event = |Alarm { code, part }| {
        // The board finds a fault's subject by its first entity.
        let entities = vec![Entity::new("BMC", &node), Entity::new("SENSOR", &part)];
        let mut event = HealthEvent {
            agent: "bmc-health-monitor".to_owned(),
            component_class: "Host".to_owned(),
            node_name: node.clone(),
            ..code.event(entities, format!("{part}: {}", code.cause.replace('`', "")))
        };
        Monitor::Bmc.sign(&mut event);
        event
    };
    match answer {
        Ok(alarms) => (!alarms.is_empty()).then(|| Finding::Faulty(alarms.into_iter().map(event).collect())),
        Err(error) => Some(Finding::Unknown { node: Some(node), why: error.to_string() }),
    }
}
