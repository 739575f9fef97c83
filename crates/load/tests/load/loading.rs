use std::time::Duration;

use haulout_load::{Error, Options, Outcome};

use crate::machine::{Machine, compile};

#[test]
fn libraries_that_are_missing_or_not_cuda_are_passed_over() {
    let mut machine = Machine::new("* gpus 1");
    let (broken, empty) =
        (machine.write("broken.so", "text"), machine.write("empty.so", compile(&["-xc", "/dev/null"])));
    machine.options.libraries.splice(0..0, ["libhaulout-missing.so".into(), broken, empty]);
    assert!(matches!(machine.first_outcome(), Outcome::Measured(_)));
}

#[test]
fn without_a_library_the_error_names_each_one_tried() {
    let libraries = vec!["libhaulout-missing.so".into(), "/missing/libcuda.so.1".into()];
    let error =
        haulout_load::run(&Options { duration: Duration::ZERO, is_shared: false, libraries }).unwrap_err().to_string();
    for part in ["libhaulout-missing.so", "/missing/libcuda.so.1", "install the driver's"] {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn no_gpu_is_an_error() {
    for settings in ["* gpus 0", "* cuInit 100"] {
        assert!(matches!(Machine::new(settings).run(), Err(Error::NoDevice)), "{settings}");
    }
}

#[test]
fn a_failed_start_names_its_remedy() {
    assert_eq!(
        Machine::new("* cuInit 802").run().unwrap_err().to_string(),
        "cannot start CUDA: cuInit returned an error (802): start Fabric Manager, or wait until it is ready"
    );
}

#[test]
fn a_gpu_without_a_name_is_still_tested() {
    let lines = Machine::new("* gpus 1\n0 cuDeviceGetName 999\n0 cuDeviceGetPCIBusId 999").run().unwrap().lines();
    assert!(lines.starts_with("GPU unknown (unknown): 50000 Gflop/s"), "{lines}");
}

/// One test for both cases, because a compiler stays loaded for the whole process.
#[test]
#[cfg(target_os = "linux")]
fn the_compiler_beside_the_library_is_found() {
    let machine = Machine::new("* gpus 1\n0 find_compiler 1");
    assert!(matches!(machine.first_outcome(), Outcome::NotTested(_)));
    let compiler = compile(&["-xc", "/dev/null", "-Wl,-soname,libnvidia-ptxjitcompiler.so.1"]);
    machine.write("libnvidia-ptxjitcompiler.so.570.86.15", compiler);
    assert!(matches!(machine.first_outcome(), Outcome::Measured(_)));
}
