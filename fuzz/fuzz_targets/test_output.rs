//! Any text as a GPU test's log, in the format that the first byte picks. What is read must keep to the limits, be safe
//! to print, and not depend on the line endings.

#![no_main]

use haulout_figures::Format::*;
use haulout_figures::{MAX_FIGURES, read};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&pick, log)) = input.split_first() else { return };
    let formats = [NcclTests, Nvbandwidth, GpuBurn, IbWriteBw, DcgmiDiag, Figures];
    // `FUZZ_FORMAT=0` to `5` spends a whole run on one parser.
    let pick = std::env::var("FUZZ_FORMAT").ok().and_then(|pick| pick.parse().ok()).unwrap_or(pick);
    let format = formats[usize::from(pick) % formats.len()];
    let log = String::from_utf8_lossy(log);
    let found = read(format, &log);
    match &found {
        Ok(output) => {
            assert!(output.figures.len() <= MAX_FIGURES);
            for (name, figure) in &output.figures {
                assert!((1..=63).contains(&name.len()), "{name:?}");
                assert!(name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')), "{name:?}");
                assert!(figure.unit.len() <= 16 && figure.unit.bytes().all(|byte| byte.is_ascii_graphic()));
            }
            if let Some(text) = &output.failure {
                assert!((1..=200).contains(&text.chars().count()) && !text.contains(char::is_control), "{text:?}");
            }
        }
        Err(why) => {
            let text = why.to_string();
            assert!(text.chars().count() <= 400 && !text.contains(char::is_control), "{text:?}");
        }
    }
    assert_eq!(read(format, &log.replace('\n', "\r\n")), found);
});
