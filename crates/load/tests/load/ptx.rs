//! The stand-in never reads the kernels, so NVIDIA's own assembler does.

use std::env;
use std::io::ErrorKind;
use std::process::Command;

use tempfile::TempDir;

#[test]
fn the_kernels_assemble_from_volta_to_the_newest_gpu() {
    let named = env::var_os("HAULOUT_PTXAS");
    let ptxas = || Command::new(named.as_deref().unwrap_or("ptxas".as_ref()));
    let help = match ptxas().arg("--help").output() {
        Err(error) if error.kind() == ErrorKind::NotFound && named.is_none() && env::var_os("CI").is_none() => {
            return eprintln!("skipped: no ptxas in HAULOUT_PTXAS or on PATH");
        }
        output => output.expect("set HAULOUT_PTXAS to the ptxas in PyPI's nvidia-cuda-nvcc-cu12").stdout,
    };
    let help = String::from_utf8_lossy(&help);
    let known = Vec::from_iter(help.split('\'').filter_map(|word| word.strip_prefix("sm_")?.parse::<u32>().ok()));
    // CUDA 13 dropped Volta, so the oldest is Turing there.
    let oldest = known.iter().filter(|it| **it >= 70).min().expect("ptxas lists its GPUs");

    let folder = TempDir::new().unwrap();
    for gpu in [oldest, &80, &90, known.iter().max().unwrap()] {
        let output = ptxas()
            .args([&format!("--gpu-name=sm_{gpu}"), "--warning-as-error", "--warn-on-spills"])
            .args([concat!(env!("CARGO_MANIFEST_DIR"), "/src/kernels.ptx"), "--output-file"])
            .arg(folder.path().join("kernels.cubin"))
            .output()
            .unwrap();
        assert!(output.status.success(), "sm_{gpu}: {}", String::from_utf8_lossy(&output.stderr));
    }
}
