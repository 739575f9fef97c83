//! Bytes and clients that we did not write.

use std::path::Path;
use std::{env, fs};

use haulout_health::HealthEvent;
use haulout_proto::proto;
use prost::Message;
use tokio::process::Command;

use crate::host::{Host, fatal};
use crate::skipped;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn every_wire_sample_decodes_to_its_json_twin() {
    #[derive(serde::Deserialize)]
    struct Twin {
        #[serde(default)]
        version: u32,
        events: Vec<HealthEvent>,
    }

    let workspace = Path::new(CRATE).join("../..");
    let Ok(corpus) = fs::read_dir(workspace.join("../shared/corpus/breakfix/wire")) else {
        return skipped("wire samples", "there is no ../shared/corpus/breakfix/wire beside the workspace");
    };
    let files = corpus.map(|entry| entry.unwrap().path());
    let samples: Vec<_> = files.filter(|path| path.extension().is_some_and(|extension| extension == "bin")).collect();
    assert!(!samples.is_empty());
    for sample in samples {
        let wire = proto::HealthEvents::decode(&*fs::read(&sample).unwrap()).unwrap();
        let json = fs::read(sample.with_extension("json")).unwrap();
        let twin: Twin = serde_json::from_slice(&json).unwrap();
        let decoded: Vec<HealthEvent> = wire.events.iter().map(|event| event.clone().try_into().unwrap()).collect();

        // Compared as JSON, so that a field which we neither decode nor parse shows up as missing.
        let expected: serde_json::Value = serde_json::from_slice(&json).unwrap();
        assert_eq!(serde_json::json!(decoded), expected["events"], "{sample:?}");
        let events = twin.events.into_iter().map(Into::into).collect();
        assert_eq!(proto::HealthEvents { version: twin.version, events }, wire, "{sample:?}");
    }
}

#[tokio::test]
async fn a_stock_python_client_delivers_a_fatal_event() {
    let python = env::var_os("HAULOUT_PYTHON").unwrap_or_else(|| "python3".into());
    let probe = Command::new(&python).args(["-c", "import grpc"]).output().await;
    if !probe.is_ok_and(|probe| probe.status.success()) {
        let why = format!("{python:?} has no grpcio; set HAULOUT_PYTHON to an interpreter that does");
        assert!(env::var_os("CI").is_none(), "{why}");
        return skipped("Python client", &why);
    }

    let (host, _agent) = Host::with_agent().await;
    let batch = host.root.path().join("batch.bin");
    fs::write(&batch, proto::HealthEvents { version: 1, events: vec![fatal(0).into()] }.encode_to_vec()).unwrap();
    let script = Path::new(CRATE).join("tests/python_monitor.py");
    let run = Command::new(python).args([&script, &host.options.socket, &batch]).output().await.unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    assert_eq!(host.on_disk().fatal().count(), 1);
}
