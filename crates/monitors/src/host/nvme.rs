//! The state of local NVMe drives, and their own health logs.

#![expect(unsafe_code, reason = "the kernel gives the log only to an ioctl")]

use std::ffi::c_void;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use haulout_health::Entity;
use haulout_health::catalog::Code;
use haulout_health::catalog::host::{DRIVE_DEAD, DRIVE_FAILING, DRIVE_LOG, DRIVE_READ_ONLY};
use rustix::ioctl::{Ioctl, IoctlOutput, Opcode, ioctl, opcode};

use super::Reading;
use crate::sysfs::{names, value};

/// The page "SMART / Health Information" of the NVMe specification.
pub type Log = [u8; 512];

/// The bits of its first byte, from the lowest. The fourth says that the drive is read-only.
const WARNINGS: [(u8, &str); 4] = [
    (1 << 0, "is short of spare blocks"),
    (1 << 1, "is too hot or too cold"),
    (1 << 2, "has become unreliable"),
    (1 << 4, "cannot keep its cache through a power cut"),
];
const READ_ONLY: u8 = 1 << 3;
/// How a drive says that it has no such log: an invalid opcode, field or page.
const UNSUPPORTED: [i32; 3] = [0x001, 0x002, 0x109];

const CLASS: &str = "sys/class/nvme";
/// The models by which clouds attach network storage as if it were a local drive.
const VOLUMES: [&str; 3] = ["Amazon Elastic Block Store", "nvme_card-pd", "MSFT NVMe Accelerator"];

/// Pods' volumes come and go, and say nothing about the machine.
fn is_volume(drive: &Path) -> bool {
    value(&drive.join("transport")).is_ok_and(|transport| transport != "pcie")
        || value(&drive.join("model")).is_ok_and(|model| VOLUMES.iter().any(|it| model.starts_with(it)))
}

/// The kernel forgets a drive that it has lost, which is then judged by the others.
pub(crate) fn may_be_volume(root: &Path, name: Option<&str>) -> bool {
    let class = root.join(CLASS);
    match name.map(|name| class.join(name)).filter(|drive| drive.exists()) {
        Some(drive) => is_volume(&drive),
        None => names(&class).into_iter().flatten().any(|name| is_volume(&class.join(name))),
    }
}

pub fn read(root: &Path) -> Reading {
    let (class, mut reading) = (root.join(CLASS), Reading::default());
    for name in reading.found(names(&class)).into_iter().flatten() {
        let attribute = |file| value(&class.join(&name).join(file)).ok();
        if is_volume(&class.join(&name)) {
            continue;
        }
        reading.count += 1;
        let problems = match attribute("state").as_deref() {
            Some("dead") => vec![(DRIVE_DEAD, "is dead".to_owned())],
            Some("live") => read_log(&root.join("dev").join(&name)).map(judge).unwrap_or_else(|error| {
                // That is how the kernel ends a command that has timed out.
                if error.kind() == io::ErrorKind::Interrupted {
                    return vec![(DRIVE_LOG, "does not answer".to_owned())];
                }
                let remedy = if error.kind() == io::ErrorKind::PermissionDenied { "; run as root" } else { "" };
                reading.failure = Some(format!("cannot read the health log of {name}: {error}{remedy}"));
                Vec::new()
            }),
            state => {
                reading.failure = Some(format!("{name} is {}", state.unwrap_or("in an unknown state")));
                Vec::new()
            }
        };
        for (code, problem) in problems {
            let serial = attribute("serial").map(|serial| format!(" (serial {serial})")).unwrap_or_default();
            reading.add(code, Entity::new("NVME", &name), format!("{name}{serial} {problem}"));
        }
    }
    reading
}

/// An error is the status with which the drive refused.
pub fn judge(answer: Result<Log, i32>) -> Vec<(Code, String)> {
    let log = match answer {
        Ok(log) => log,
        Err(status) if UNSUPPORTED.contains(&status) => return Vec::new(),
        Err(status) => return vec![(DRIVE_LOG, format!("refuses its health log with status {status:#x}"))],
    };
    let [warnings, _, _, spare, least_spare, wear, ..] = log;
    let count = |at: usize| log[at..].first_chunk().copied().map_or(0, u128::from_le_bytes);
    // Not every drive sets the bit.
    let warnings = warnings | u8::from(spare < least_spare);
    let mut troubles = Vec::from_iter(WARNINGS.iter().filter(|(bit, _)| warnings & bit != 0).map(|it| it.1.to_owned()));
    troubles.extend((wear >= 100).then(|| format!("has used {wear}% of its rated life")));
    let ([read, written, power_cycles], hours) = ([32, 48, 112].map(count), count(128));
    let problems = [
        (warnings & READ_ONLY != 0).then(|| (DRIVE_READ_ONLY, "has made itself read-only".to_owned())),
        (!troubles.is_empty()).then(|| (DRIVE_FAILING, troubles.join(", and "))),
        ([read, written, power_cycles] == [0; 3] && hours > 24)
            .then(|| (DRIVE_LOG, format!("claims never to have been turned on or used in {hours} hours"))),
    ];
    problems.into_iter().flatten().collect()
}

/// As for the kernel log, a regular file stands in for the device.
fn read_log(path: &Path) -> io::Result<Result<Log, i32>> {
    let (mut device, mut log) = (File::open(path)?, [0; size_of::<Log>()]);
    if device.metadata()?.is_file() {
        return device.read_exact(&mut log).map(|()| Ok(log));
    }
    // Get Log Page, for log 2 of every namespace.
    let words = size_of::<Log>() as u32 / 4;
    let command = AdminCommand {
        opcode: 0x02,
        namespace: u32::MAX,
        data: log.as_mut_ptr() as u64,
        data_length: size_of::<Log>() as u32,
        arguments: [0x02 | (words - 1) << 16, 0, 0, 0, 0, 0],
        ..AdminCommand::default()
    };
    // SAFETY: the command only reads from the drive, into `log`, which has the length that it gives.
    let status = unsafe { ioctl(&device, command) }?;
    // The higher bits say whether to try again.
    Ok(if status == 0 { Ok(log) } else { Err(status & 0x7ff) })
}

/// `struct nvme_admin_cmd` of `linux/nvme_ioctl.h`.
#[derive(Default)]
#[repr(C)]
struct AdminCommand {
    opcode: u8,
    unused: [u8; 3],
    namespace: u32,
    reserved: [u32; 2],
    metadata: u64,
    data: u64,
    metadata_length: u32,
    data_length: u32,
    arguments: [u32; 6],
    timeout: u32,
    result: u32,
}

// SAFETY: the opcode is `NVME_IOCTL_ADMIN_CMD`, whose argument is this struct and whose result is a status.
unsafe impl Ioctl for AdminCommand {
    type Output = IoctlOutput;

    const IS_MUTATING: bool = true;

    fn opcode(&self) -> Opcode {
        opcode::read_write::<Self>(b'N', 0x41)
    }

    fn as_ptr(&mut self) -> *mut c_void {
        std::ptr::from_mut(self).cast()
    }

    unsafe fn output_from_ptr(status: IoctlOutput, _: *mut c_void) -> rustix::io::Result<IoctlOutput> {
        Ok(status)
    }
}
