//! The GPU driver's numbered errors: what each means, and what cures it.

use haulout_health::{Action, Entity};

use crate::kernel_log::finding::{address_and_number, leading_number, register};
use crate::kernel_log::nvlink5::Report;
use crate::kernel_log::{Finding, Kind};

/// The bits of Xid 74's registers that NVIDIA's guide to the catalogue says to ignore.
const HARMLESS_BITS: [u32; 7] = [1 | 1 << 23 | 1 << 30, 0, 0, 0, 1 << 20 | 1 << 23 | 1 << 26 | 1 << 29, 0, 0];

pub(crate) fn parse(text: &str) -> Option<Finding> {
    let (address, number, tail) = address_and_number(text.strip_prefix("NVRM:")?.trim_start().strip_prefix("Xid")?)?;
    let (action, meaning) = catalogue(number);
    let mut finding =
        Finding { number: Some(number), address, ..Finding::new(Kind::Xid, number.to_string(), action, meaning, text) };
    match number {
        13 => finding.parts = multiprocessor(tail).unwrap_or_default(),
        74 => {
            if let Some((link, registers)) = link_registers(tail) {
                let named = registers.iter().enumerate();
                let named = named.map(|(index, bits)| Entity::new(format!("REG{index}"), format!("{bits:032b}")));
                finding.parts = [Entity::new("NVLINK", link.to_string())].into_iter().chain(named).collect();
                if registers != [0; 7]
                    && registers.iter().zip(HARMLESS_BITS).all(|(bits, harmless)| bits & !harmless == 0)
                {
                    (finding.action, finding.meaning) = (Action::None, "An NVLink met an error that does no harm");
                }
            }
        }
        144..=150 => {
            if let Some(report) = Report::parse(tail) {
                finding.code = format!("{number}.{}", report.subcode);
                finding.action = if report.is_fatal(number) { Action::ComponentReset } else { Action::None };
            }
        }
        154 => (finding.action, finding.meaning) = recovery(tail).unwrap_or((action, meaning)),
        _ => {}
    }
    Some(finding)
}

/// From `(GPC 7, TPC 7, SM 0)`.
fn multiprocessor(tail: &str) -> Option<Vec<Entity>> {
    let (gpc, rest) = leading_number(tail.rsplit_once("(GPC ")?.1)?;
    let (tpc, rest) = leading_number(rest.strip_prefix(", TPC ")?)?;
    let (sm, _) = leading_number(rest.strip_prefix(", SM ")?)?;
    Some([("GPC", gpc), ("TPC", tpc), ("SM", sm)].map(|(part, number)| Entity::new(part, number.to_string())).into())
}

/// From `link 3(0x0, 0x0, 0x10000, 0x0, 0x0, 0x0, 0x0)`.
fn link_registers(tail: &str) -> Option<(u32, [u32; 7])> {
    let (link, rest) = leading_number(tail.rsplit_once("link ")?.1)?;
    let (list, _) = rest.trim_start().strip_prefix('(')?.split_once(')')?;
    let registers: Vec<_> = list.split(',').map(|word| register(word.trim())).collect::<Option<_>>()?;
    Some((link, registers.try_into().ok()?))
}

/// From `changed from 0x0 (None) to 0x2 (Node Reboot Required)`. In a line cut short, the old state must not count.
fn recovery(tail: &str) -> Option<(Action, &'static str)> {
    let (_, new) = tail.rsplit_once(" to ").unwrap_or(("", tail));
    let (state, _) = new.rsplit_once('(')?.1.split_once(')')?;
    match state.to_ascii_lowercase().as_str() {
        _ if new.contains("from 0x") => None,
        "none" => Some((Action::None, "The driver says that the GPU needs no recovery")),
        "gpu reset required" | "drain and reset" => {
            Some((Action::ComponentReset, "The driver says that the GPU needs a reset"))
        }
        imex if imex.contains("imex") => Some((Action::None, "The driver asks that the IMEX domain be recovered")),
        "node reboot required" => Some((Action::RestartBm, "The driver says that the node needs a reboot")),
        _ => None,
    }
}

/// The actions are those of NVIDIA's catalogue, as NVSentinel reads it. It gives none from 162 on, so those are ours.
fn catalogue(number: u32) -> (Action, &'static str) {
    use Action::{ComponentReset as Reset, ContactSupport as Support, None as Nothing, RestartBm, RestartVm};
    match number {
        8 => (Nothing, "A job's work on the GPU stopped making progress, and was ended"),
        11 | 25 | 69 => (Nothing, "A job sent the graphics engine a command that it could not take"),
        13 => (Nothing, "A job's GPU code did something illegal, such as reading out of bounds"),
        14 | 106 | 107 => (Nothing, "A test message"),
        31 => (Nothing, "A job touched GPU memory that it had not mapped"),
        32 | 80 => (Nothing, "A job's command stream was corrupt when it reached the GPU"),
        37 | 38 | 66 | 67 => (Nothing, "The firmware that switches between jobs met an error, and went on"),
        39..=41 | 70..=72 | 75..=77 | 85 | 126..=135 | 141 => (Nothing, "A job's memory copy failed"),
        43 => (Nothing, "A job was stopped after an error of its own"),
        44 => (Nothing, "The graphics engine met an error while it switched between jobs"),
        45 => (Nothing, "The driver cleaned up after a job that was killed, or after an earlier error"),
        46 | 158 => (Reset, "The GPU stopped answering in time"),
        48 => (Reset, "GPU memory has an error that ECC could not correct"),
        54 => (Support, "The GPU's extra power cable is not connected"),
        57 | 58 => (Support, "GPU memory failed to start, or is unstable"),
        60 => (Nothing, "A job's work on the security engine failed"),
        59 | 61 => (Support, "A microcontroller in the GPU met an error"),
        62 | 169 => (Reset, "A microcontroller in the GPU has halted"),
        63 => (Nothing, "A weak part of GPU memory was marked, and goes out of use at the next reset"),
        64 => (Reset, "A weak part of GPU memory could not be taken out of use"),
        68 | 82..=84 | 86 | 88 | 89 | 96..=105 | 139 => (Nothing, "A job's work on a video or image engine failed"),
        47 | 65 | 73 | 142 => (Support, "A video encoder in the GPU failed"),
        74 => (Support, "An NVLink failed, at this GPU or at its far end"),
        78 => (Support, "A virtual GPU could not start, usually because the host's and guest's drivers do not match"),
        79 => (RestartBm, "The GPU no longer answers on the PCIe bus"),
        92 => (Nothing, "ECC is correcting memory errors at a high rate"),
        93 => (Nothing, "The GPU's own flash memory is being written too often"),
        94 => (Nothing, "A memory error could not be corrected, but it reached only one job"),
        95 => (Reset, "A memory error could not be corrected, and may have reached every job on the GPU"),
        108 | 137 => (Nothing, "Another GPU refused an access over NVLink, usually through a job's mistake"),
        109 => (Reset, "The GPU got stuck while it switched between jobs"),
        110 => (Reset, "The GPU locked itself after a security fault"),
        119 => (Reset, "The GPU's firmware did not answer the driver in time"),
        120 => (Reset, "The GPU's firmware crashed"),
        121 => (Nothing, "The link between the GPU and its CPU corrected an error"),
        122..=125 => (Support, "The GPU's own flash memory cannot be read or written"),
        136 => (Reset, "An NVLink could not be brought up"),
        140 => (Reset, "A memory error could not be corrected, and the driver could not fence it off"),
        143 => (Reset, "The GPU failed to start"),
        144 => (Support, "NVLink met an error where its links join the GPU"),
        145 => (Support, "NVLink met an error while it routed packets"),
        146 => (Support, "NVLink met an error while it sent or received packets"),
        147 | 148 => (Support, "NVLink met an error in a port's control logic"),
        149 => (Support, "An NVLink port went down, or its signal is poor"),
        150 => (Support, "NVLink's management firmware is degraded or stuck"),
        151 => (RestartVm, "The keys for confidential computing could not be renewed"),
        152 | 153 => (Nothing, "A job's work on the deep learning accelerator failed"),
        154 => (Support, "The driver asks for a recovery other than a reset or a reboot"),
        155 => (Reset, "An NVLink was taken down by software"),
        156 => (Reset, "A faulty compute unit was marked, and goes out of use at the next reset"),
        157 => (Nothing, "A faulty compute unit has no spare, so the GPU will run with one fewer"),
        159 => (Support, "The link between the GPU and its CPU met an error that it could not correct"),
        160 => (Nothing, "A faulty memory channel was marked, and goes out of use at the next reset"),
        161 => (Nothing, "A faulty memory channel has no spare"),
        162 => (Nothing, "Power smoothing works again"),
        163 => (Nothing, "Power smoothing has stopped. The GPU still computes"),
        164 | 165 => (Nothing, "The circuit for power smoothing is near or at the end of its life"),
        166 => (Reset, "NVLink's encryption failed"),
        167 => (Reset, "A PCIe request timed out, and the GPU cannot go on"),
        168 => (Nothing, "The GPU runs with less memory than it should have"),
        170 => (Nothing, "NVLink's encryption met an error. Xid 154 follows if the GPU needs a reset"),
        171 => (Reset, "The error that ECC could not correct is in the GPU's main memory"),
        172 => (Reset, "The error that ECC could not correct is in memory on the GPU's chip"),
        173 => (RestartBm, "The link between the GPU and its CPU has failed"),
        175 => (Reset, "The GPU's firmware did not answer in time, because of its memory"),
        1..=161 => (Support, "An error that data centre GPUs are not expected to log"),
        _ => (Support, "An error that this version of Haulout does not know"),
    }
}
