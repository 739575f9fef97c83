//! The report for a vendor, with logs that a real kubelet serves.

use anyhow::{Context, Result};
use haulout_sandbox::Kind;

use crate::harness::on_cluster;

const NODE: &str = "gpu-2";

#[test]
#[ignore = "needs root"]
fn a_parked_hosts_logs_are_collected_and_fetched() -> Result<()> {
    on_cluster(async |cluster| {
        let script = "#!/bin/sh\necho fan 3 has stopped | gzip >\"$2.gz\"\n";
        cluster.host(NODE).write("/usr/bin/nvidia-bug-report.sh", "755", script).await?;
        let folder = cluster.folder().join("reports");
        let printed =
            cluster.haulout(&format!("rma {NODE} --reason fan -y --wait --report-dir {}", folder.display())).await?;
        let (_, report) = printed.trim_end().rsplit_once("report written to ").context("no report was written")?;
        let text = std::fs::read_to_string(format!("{report}/report.txt"))?;
        let log = text.split_whitespace().find(|word| word.starts_with("logs/") && word.contains("nvidia-bug-report"));
        assert!(std::fs::metadata(format!("{report}/{}", log.context(text.clone())?))?.len() > 0);

        cluster.haulout(&format!("rma {NODE} --done -y")).await?;
        cluster.until_in_phase(Kind::HARDWARE_REPAIR, NODE, "Succeeded").await.map(drop)
    })
}
