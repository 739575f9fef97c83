//! How files are found and read.

use std::fs;

use haulout_api::fleet_policy::FaultMode;
use haulout_cli::migrate::nvsentinel;
use serde_json::json;

use crate::migrate::{assert_notes, convert, faults, try_convert};

const DEDUP: &str = "suppressionWindow = '7m'\nincludeChecks = ['A']\n";

#[test]
fn a_windows_file_reads_as_any_other() {
    let folder = tempfile::tempdir().unwrap();
    let path = [folder.path().join("DEDUP.TXT")];
    let text = format!("\u{feff}{}", DEDUP.replace('\n', "\r\n").replace("includeChecks", "IncludeChecks"));
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        fs::write(&path[0], bytes).unwrap();
        assert_eq!(nvsentinel(&path, "default", None).unwrap().policy.spec, convert(DEDUP).policy.spec);
    }
    fs::write(&path[0], b"includeChecks = ['\xe9']").unwrap();
    assert!(nvsentinel(&path, "default", None).unwrap_err().contains("save it as UTF-8"));
}

#[test]
fn a_template_is_found_beside_its_file_and_nowhere_else() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("drainer");
    fs::create_dir(&folder).unwrap();
    let config = |template: &str| {
        let keys = "enabled = true, apiGroup = 'a', version = 'v1', kind = 'K', statusConditionType = 'Done'";
        fs::write(folder.join("config.toml"), format!("customDrain = {{{keys}, templateFileName = '{template}'}}"))
    };
    fs::write(folder.join("drain.tmpl"), "a: 1").unwrap();
    config("drain.tmpl").unwrap();
    for path in [folder.clone(), folder.join("config.toml")] {
        let migration = nvsentinel(&[path], "pool-a", Some(FaultMode::DryRun)).unwrap();
        assert_eq!(migration.policy.metadata.name.as_deref(), Some("pool-a"));
        let faults = faults(&migration);
        assert_eq!((&faults["mode"], &faults["drain"]["custom"]["template"]), (&json!("DryRun"), &json!("a: 1")));
    }
    fs::write(root.path().join("outside.yaml"), "a: 2").unwrap();
    config("../outside.yaml").unwrap();
    assert!(nvsentinel(&[folder], "default", None).unwrap_err().contains("was not given"));
}

#[test]
fn two_files_of_a_kind_must_agree() {
    assert!(try_convert(&[("a.toml", DEDUP), ("b.toml", DEDUP)]).is_ok());
    let error = try_convert(&[("a.toml", DEDUP), ("b.toml", "includeChecks = []")]).unwrap_err();
    assert_eq!(error, "a.toml and b.toml are different dedup settings; give only one of them");
}

#[test]
fn a_named_file_that_is_not_settings_is_an_error() {
    for (name, text) in
        [("values.yaml", "circuitBreaker: {percentage: 20}"), ("a.toml", ""), ("a.json", "{"), ("a", "x")]
    {
        let error = try_convert(&[("dedup.toml", DEDUP), (name, text)]).unwrap_err();
        assert!(error.starts_with(&format!("{name}: it ")), "{error}");
    }
}

#[test]
fn a_key_cannot_break_out_of_its_comment() {
    let migration = convert(&format!("{DEDUP}\"x\\nspec: 1\\u2028y\" = 1"));
    assert_notes(&migration, &["left out: x spec: 1 y"]);
    assert_eq!(faults(&migration)["dedup"]["window"], "7m");
}
