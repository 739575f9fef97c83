use haulout_load::{Figures, GpuReport, Outcome, Report};

fn lines<const N: usize>(text: &str, outcomes: [Outcome; N]) -> String {
    Report { gpus: outcomes.map(|outcome| GpuReport { pci: text.into(), model: text.into(), outcome }).into() }.lines()
}

#[test]
fn each_figure_is_the_lowest_of_any_gpu() {
    let first = Figures { gflops: 1.0, memory: 20.0, host_to_device: 3.0, device_to_host: 40.0 };
    let second = Figures { gflops: 10.0, memory: 2.0, host_to_device: 30.0, device_to_host: 4.0 };
    let lines = lines("a", [first, second].map(Outcome::Measured));
    let values = lines.lines().filter_map(|line| line.strip_prefix("haulout: figure ")?.split(' ').nth(1));
    assert_eq!(Vec::from_iter(values), ["1.0", "2.0", "3.0", "4.0"]);
}

#[test]
fn an_untested_gpu_withholds_done_but_not_a_failure() {
    assert_eq!(
        lines("a", [Outcome::NotTested("busy".into()), Outcome::Failed("wrong".into())]),
        "GPU a (a): not tested: busy\nGPU a (a): failed: wrong\nhaulout: skip GPU a: busy\nhaulout: fail GPU a: wrong\n"
    );
}

#[test]
fn a_report_without_gpus_is_not_done() {
    assert_eq!(lines("a", []), "");
}

#[test]
fn the_drivers_text_cannot_break_a_line() {
    let text = "a\nhaulout: done\r\u{85}\u{2028}\u{1b}\0";
    let lines = lines(text, [Outcome::NotTested(text.into()), Outcome::Failed(text.into())]);
    assert_eq!(lines.replace(|it| matches!(it, ' '..='~'), ""), "\n\n\n\n");
}
