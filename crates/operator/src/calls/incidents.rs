//! Keeps each `Incident` in step with its node's incident.

use haulout_api::Incident;
use haulout_k8s::client::{CONFLICT, Error, Outcome};
use haulout_k8s::incident::IncidentExt;
use haulout_planner::{Node, OpenIncident};
use jiff::Timestamp;
use kube::api::PostParams;
use tracing::info;

use super::Exchange;

impl Exchange {
    pub(super) async fn put_incident(&mut self, name: &str, report: OpenIncident, is_known: bool) -> Result<(), Error> {
        let is_unknown = !is_known && !report.phase.is_closed();
        if is_unknown && self.write_incident(name, None, report.clone()).await.unless(&[CONFLICT])?.is_some() {
            return Ok(());
        }
        let stored = self.cluster.read("read an Incident", self.cluster.all::<Incident>().get_opt(name)).await?;
        let open = stored.as_ref().and_then(Incident::to_open);
        if open.map_or(!report.phase.is_closed(), |open| open != report) {
            return self.write_incident(name, stored, report).await;
        }
        self.learn(stored);
        Ok(())
    }

    async fn write_incident(
        &mut self,
        name: &str,
        stored: Option<Incident>,
        report: OpenIncident,
    ) -> Result<(), Error> {
        let (cluster, params, exists) = (self.cluster.clone(), PostParams::default(), stored.is_some());
        let (phase, reason) = (report.phase, report.message.clone());
        let mut incident = stored.unwrap_or_else(|| {
            let machine = self.call.decision.facts.node.as_ref().map(Node::machine_id).unwrap_or_default();
            let mut new = Incident::open(name, &self.call.decision.node, &report.node_uid, &machine.id);
            new.spec.system_uuid = machine.system_uuid;
            new
        });
        incident.record(report, Timestamp::now());
        let written = match exists {
            true => cluster.write("update an Incident", cluster.all().replace(name, &params, &incident)).await?,
            false => cluster.write("create an Incident", cluster.all().create(&params, &incident)).await?,
        };
        info!(incident = name, ?phase, reason, "incident");
        self.learn(Some(written));
        Ok(())
    }
}
