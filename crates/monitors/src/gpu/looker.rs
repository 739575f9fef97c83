//! One look at the GPUs: the bus, a probe and the Fabric Manager.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use haulout_api::fleet_policy::GpuTimes;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::context::MonitorContext;
use crate::gpu::bus::Bus;
use crate::gpu::fabric_manager::FabricManager;
use crate::gpu::metadata;
use crate::gpu::prober::{Paused, Probe, Prober};

/// The Node's labels may forbid a probe. But an API server that is away must not keep the monitor blind.
const LABELS_WAIT: Duration = Duration::from_secs(5);

pub struct Look {
    pub bus: Bus,
    /// `None` if there is nothing to probe.
    pub probe: Option<Arc<Probe>>,
    pub fabric_manager: FabricManager,
}

pub struct Looker<D> {
    context: D,
    prober: Prober,
    fabric_manager: FabricManager,
    began: Instant,
    /// So that a lasting failure to write the metadata is logged once.
    complaint: Option<String>,
}

impl<D: MonitorContext> Looker<D> {
    pub fn new(context: D, program: PathBuf, times: GpuTimes) -> Self {
        let prober = Prober::new(program, times.timeout);
        Self { context, prober, fabric_manager: FabricManager::Unknown, began: Instant::now(), complaint: None }
    }

    pub async fn bus(&self, expects_gpus: bool) -> Result<Bus, String> {
        let root = self.context.host().root.clone();
        match blocking(move || Bus::read(&root)).await {
            Err(error) if error.kind() == ErrorKind::NotFound && !expects_gpus => Ok(Bus::default()),
            read => read.map_err(|error| format!("{error}; see that the agent has the host's /sys")),
        }
    }

    pub async fn look(&mut self, bus: Bus, expects_gpus: bool) -> Result<Look, Paused> {
        if !expects_gpus && bus.own() == 0 {
            return Ok(Look { bus, probe: None, fabric_manager: FabricManager::Unknown });
        }
        while self.context.labels().is_none() && self.began.elapsed() < LABELS_WAIT {
            sleep(Duration::from_millis(100)).await;
        }
        let probe = Arc::new(self.prober.probe(&self.context, &bus.bound()).await?);
        if bus.switches > 0 || probe.answers().any(|(_, gpu)| gpu.is_on_switch()) {
            let (last, root) = (self.fabric_manager.clone(), self.context.host().root.clone());
            self.fabric_manager = spawn_blocking(move || last.look_again(&root)).await.unwrap_or_default();
        }
        Ok(Look { bus, probe: Some(probe), fabric_manager: self.fabric_manager.clone() })
    }

    pub async fn keep_metadata(&mut self, look: &Look) {
        let (Some(probe), host) = (look.probe.clone(), self.context.host().clone()) else { return };
        let complaint = blocking(move || metadata::update(&host, &probe)).await.err().map(|it| it.kind().to_string());
        if let Some(cause) = complaint.as_ref().filter(|_| complaint != self.complaint) {
            let path = self.context.host().metadata_file.display();
            tracing::warn!("cannot write {path}: {cause}; make its folder writable, or change --metadata-file");
        }
        self.complaint = complaint;
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    spawn_blocking(work).await?
}
