//! The results, and their text.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub gpus: Vec<GpuReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GpuReport {
    /// As sysfs writes it: `0000:3b:00.0`. This and the model are `unknown` if the driver will not say.
    pub pci: String,
    pub model: String,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// All data was right. Whether the figures are good enough is for the caller to judge.
    Measured(Figures),
    /// Wrong data, or a CUDA error that means faulty hardware.
    Failed(String),
    /// Not known to be the hardware's fault. The text ends with the remedy.
    NotTested(String),
}

/// Single-precision Gflop/s, and bandwidths in GB/s.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub gflops: f64,
    /// Bytes read plus bytes written.
    pub memory: f64,
    pub host_to_device: f64,
    pub device_to_host: f64,
}

impl Report {
    /// A line for each GPU, then the lines that the operator reads: the lowest of each figure, each GPU that
    /// failed or was not tested, and
    /// `haulout: done` if no GPU went untested.
    pub fn lines(&self) -> String {
        let mut lines = Vec::from_iter(self.gpus.iter().map(GpuReport::summary));
        if let Some(worst) = self.gpus.iter().filter_map(GpuReport::figures).reduce(Figures::lowest) {
            lines.extend([
                format!("haulout: figure gflops {:.1} Gflop/s", worst.gflops),
                format!("haulout: figure memory {:.1} GB/s", worst.memory),
                format!("haulout: figure host_to_device {:.1} GB/s", worst.host_to_device),
                format!("haulout: figure device_to_host {:.1} GB/s", worst.device_to_host),
            ]);
        }
        lines.extend(self.gpus.iter().filter_map(|gpu| match &gpu.outcome {
            Outcome::Failed(text) => Some(format!("haulout: fail GPU {}: {text}", gpu.pci)),
            Outcome::NotTested(text) => Some(format!("haulout: skip GPU {}: {text}", gpu.pci)),
            Outcome::Measured(_) => None,
        }));
        if !self.gpus.is_empty() && !self.gpus.iter().any(|gpu| matches!(gpu.outcome, Outcome::NotTested(_))) {
            lines.push("haulout: done".to_owned());
        }
        lines.iter().map(|line| line.replace(breaks_a_line, " ") + "\n").collect()
    }
}

fn breaks_a_line(character: char) -> bool {
    character.is_control() || character.is_whitespace()
}

impl GpuReport {
    fn figures(&self) -> Option<Figures> {
        match self.outcome {
            Outcome::Measured(figures) => Some(figures),
            Outcome::Failed(_) | Outcome::NotTested(_) => None,
        }
    }

    fn summary(&self) -> String {
        let outcome = match &self.outcome {
            Outcome::Measured(Figures { gflops, memory, host_to_device, device_to_host }) => format!(
                "{gflops:.0} Gflop/s, memory {memory:.0} GB/s, host to device {host_to_device:.1} GB/s, \
                 device to host {device_to_host:.1} GB/s"
            ),
            Outcome::Failed(text) => format!("failed: {text}"),
            Outcome::NotTested(text) => format!("not tested: {text}"),
        };
        format!("GPU {} ({}): {outcome}", self.pci, self.model)
    }
}

impl Figures {
    fn lowest(self, other: Self) -> Self {
        Self {
            gflops: self.gflops.min(other.gflops),
            memory: self.memory.min(other.memory),
            host_to_device: self.host_to_device.min(other.host_to_device),
            device_to_host: self.device_to_host.min(other.device_to_host),
        }
    }
}
