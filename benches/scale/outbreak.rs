//! Every node of a fleet fails at once.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use haulout_sandbox::Kind;
use haulout_sandbox::manifests::CHECK;

use crate::api::{self, NODES};
use crate::rig::{self, CORDONED, Pattern};
use crate::usage::Usage;

pub async fn run(count: usize) -> Result<()> {
    let mut sandbox = rig::start(1).await?;
    let (client, pattern) = (sandbox.client(), Pattern::take(&mut sandbox).await?);
    let nodes = pattern.multiply(&client, count).await?;
    let first = rig::operate(&sandbox).await?;
    sandbox.settle().await?;
    first.stop().await?;
    let patch = api::ceiling(async |turn| api::bare_patch(&client, &nodes[turn % count].name, turn).await).await?;
    println!("ceiling: {:.0} Node patches a second", 1.0 / patch);

    let operator = rig::operate(&sandbox).await?;
    sandbox.settle().await?;
    let (idle, earlier) = (Usage::at_rest(&operator).await?, sandbox.writes()?.len());
    let mut changes = api::watch(&client, NODES).await?;
    let start = Instant::now();
    let all_cordoned = async {
        let mut cordoned = BTreeSet::new();
        while cordoned.len() < count {
            let line = changes.try_next().await?.context("the watch ended")?;
            if line.contains(CORDONED) {
                cordoned.insert(line.split(r#""uid":""#).nth(1).and_then(|rest| rest.get(..36)).map(str::to_owned));
            }
        }
        Ok(start.elapsed().as_secs_f64())
    };
    let (_, seconds) =
        tokio::try_join!(api::each(count, async |it| pattern.fail(&client, &nodes[it]).await), all_cordoned)?;
    let writes = sandbox.writes()?.split_off(earlier);
    drop(changes);
    // Each node's report is a write too.
    let cost = (count + writes.len()) as f64 * patch;
    println!("last cordon: after {seconds:.2} s, or {:.2} times the cost of its writes", seconds / cost);
    println!("the operator's writes until then: {}", rig::tally(&writes));

    let usage = Usage::at_rest(&operator).await?.since(&idle);
    println!("at rest: after {:.1?}; {usage}", start.elapsed());
    println!("all its writes: {}", rig::tally(&sandbox.writes()?[earlier..]));
    let quarantined = sandbox.list(Kind::INCIDENT).await?.iter().filter(|it| it.phase() == "Quarantined").count();
    ensure!(quarantined == count, "only {quarantined} incidents say Quarantined");
    let shown = sandbox.list(Kind::NODE).await?.iter().filter(|node| node.is(CHECK)).count();
    ensure!(shown == count, "only {shown} Nodes have the fault's condition");
    Ok(())
}
