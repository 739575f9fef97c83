use std::time::Duration;

use haulout_load::Outcome;

use crate::machine::Machine;

fn one_gpu(setting: &str) -> Machine {
    Machine::new(&format!("* gpus 1\n0 {setting}"))
}

#[track_caller]
fn assert_fails(setting: &str, text: &str) {
    assert_eq!(one_gpu(setting).first_outcome(), Outcome::Failed(text.to_owned()));
}

#[test]
fn gpus_compute_together_and_the_slowest_sets_the_figures() {
    let report = Machine::new("* rendezvous 1\n1 slow 4").run().unwrap();
    let gpu = |pci, figures| format!("GPU {pci} (NVIDIA H100 80GB HBM3): {figures}");
    let expected = [
        &gpu("0000:3b:00.0", "50000 Gflop/s, memory 2000 GB/s, host to device 50.0 GB/s, device to host 40.0 GB/s"),
        &gpu("0000:3c:00.0", "12500 Gflop/s, memory 500 GB/s, host to device 12.5 GB/s, device to host 10.0 GB/s"),
        "haulout: figure gflops 12500.0 Gflop/s",
        "haulout: figure memory 500.0 GB/s",
        "haulout: figure host_to_device 12.5 GB/s",
        "haulout: figure device_to_host 10.0 GB/s",
        "haulout: done\n",
    ];
    assert_eq!(report.lines(), expected.join("\n"));
}

#[test]
fn flipped_bits_are_counted_with_every_pattern() {
    // Four chunks make 89% of the stand-in's 131,072 words.
    for (skip, pattern) in [(1, "address"), (5, "inverse address"), (9, "0101"), (13, "1010")] {
        let text = format!("3 of 116736 words of memory were wrong with the {pattern} pattern");
        assert_fails(&format!("flip 1 {skip}"), &text);
    }
}

#[test]
fn a_shared_gpu_keeps_nearly_all_its_memory_for_others() {
    let mut machine = one_gpu("flip 1 1");
    machine.options.is_shared = true;
    let text = "3 of 2048 words of memory were wrong with the address pattern";
    assert_eq!(machine.first_outcome(), Outcome::Failed(text.to_owned()));
}

#[test]
fn two_addresses_that_share_a_cell_fail() {
    assert_fails("alias 1", "4 of 116736 words of memory were wrong with the address pattern");
}

#[test]
fn kernels_that_do_nothing_fail() {
    assert_fails("idle 1", "116736 of 116736 words of memory were wrong with the address pattern");
    assert_fails("idle 1 32", "12288 of 12288 results of a computation were wrong");
}

#[test]
fn the_computation_goes_on_until_a_result_is_wrong() {
    let mut machine = one_gpu("miscompute 1 20");
    machine.options.duration = Duration::MAX;
    assert_eq!(machine.first_outcome(), Outcome::Failed("1 of 12288 results of a computation were wrong".to_owned()));
}

#[test]
fn a_corrupted_host_copy_fails() {
    assert_fails("corrupt 1", "1 of 29184 words were wrong after a copy to the GPU and back");
}

#[test]
fn an_ecc_error_fails_only_its_own_gpu() {
    let lines = Machine::new("0 cuEventSynchronize 214 1").run().unwrap().lines();
    let ending = "haulout: figure device_to_host 40.0 GB/s\n\
        haulout: fail GPU 0000:3b:00.0: cuEventSynchronize returned CUDA_ERROR_ECC_UNCORRECTABLE (214)\n\
        haulout: done\n";
    assert!(lines.ends_with(ending), "{lines}");
}

#[test]
fn other_hardware_errors_fail() {
    for code in [220, 226, 700, 715, 719] {
        assert_fails(&format!("cuMemcpyDtoH_v2 {code}"), &format!("cuMemcpyDtoH_v2 returned an error ({code})"));
    }
}

#[test]
fn trouble_that_is_not_the_hardware_names_its_remedy() {
    for (setting, remedy) in [
        ("used 60", "stop whatever else uses the GPU"),
        ("cuMemAlloc_v2 2 3", "stop whatever else uses the GPU"),
        ("cuMemAllocHost_v2 2", "memory limit"),
        ("cuCtxCreate_v2 46", "compute mode"),
        ("cuModuleLoadData 218", "Volta or later"),
        ("cuModuleLoadData 221", "install the driver's libnvidia-ptxjitcompiler.so.1"),
        ("cuModuleLoadData 223", "unset CUDA_DISABLE_PTX_JIT"),
        ("slow 0", "run the test again"),
    ] {
        let outcome = one_gpu(setting).first_outcome();
        assert!(matches!(&outcome, Outcome::NotTested(text) if text.contains(remedy)), "{setting}: {outcome:?}");
    }
}

#[test]
fn an_error_from_any_call_is_reported_and_leaves_nothing_held() {
    let calls: [(&str, &[u32]); 15] = [
        ("cuDeviceGet", &[0]),
        ("cuDeviceGetAttribute", &[0]),
        ("cuCtxCreate_v2", &[0]),
        ("cuCtxSetCurrent", &[0, 1, 2]),
        ("cuModuleGetFunction", &[2]),
        ("cuEventCreate", &[1]),
        ("cuMemGetInfo_v2", &[0, 1]),
        ("cuMemAlloc_v2", &[0, 2, 4, 6, 7]),
        ("cuMemcpyHtoD_v2", &[0, 6, 12]),
        ("cuMemcpyDtoH_v2", &[0, 4, 8]),
        ("cuMemcpyDtoD_v2", &[0, 1]),
        ("cuLaunchKernel", &[0, 4, 32]),
        ("cuEventRecord", &[0, 1]),
        ("cuEventSynchronize", &[0]),
        ("cuEventElapsedTime", &[0]),
    ];
    for (function, skips) in calls {
        for skip in skips {
            let outcome = one_gpu(&format!("{function} 999 {skip}")).first_outcome();
            let reported = matches!(&outcome, Outcome::NotTested(text) if text.starts_with(function));
            assert!(reported, "{function} after {skip}: {outcome:?}");
        }
    }
}
