use haulout_export::{Audit, RolloutQueue, Sinks};

use crate::harness::{file, options, saying, sinks};

#[tokio::test]
async fn only_retention_is_on_by_default() {
    let defaults = options("").unwrap();
    assert_eq!((defaults.incident_retention.as_hours(), defaults.max_incidents), (70 * 24, 10_000));
    assert_eq!((defaults.node_history_retention.as_hours(), defaults.max_node_history_size), (70 * 24, 512));
    assert!(defaults.audit_log.is_none() && sinks("").names().is_empty());
    assert!(RolloutQueue::start(&sinks("")).is_none());
    assert!(sinks("").send("grpc", &[saying(1, "")]).await.unwrap_err().to_string().contains("no sink named"));
}

#[test]
fn bad_flags_are_refused_with_a_remedy() {
    for (flags, remedy) in [
        ("--cloudevents-url=http://127.0.0.1", "--cluster-name"),
        ("--cluster-name=a --cloudevents-url=127.0.0.1:80", "http://"),
        ("--cluster-name=a --cloudevents-url=http://me:pw@127.0.0.1", "in a file"),
        ("--cluster-name=a --cloudevents-url=http://127.0.0.1 --cloudevents-metadata=cluster=b", "--cluster-name"),
        ("--cluster-name=a --cloudevents-url=http://127.0.0.1 --cloudevents-token-url=http://127.0.0.1", "client-id"),
        ("--cluster-name=a#b", "letters"),
        ("--incident-retention=30d", "336h"),
        ("--incident-retention=0", "positive"),
        ("--node-history-retention=0", "positive"),
        ("--max-node-history-size=0", "not in 1.."),
        ("--audit-log-bodies", "--audit-log"),
    ] {
        let error = options(flags).unwrap_err().to_string();
        assert!(error.contains(remedy), "{flags}: {error}");
    }
}

#[test]
fn bad_files_are_found_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let (empty, text) = (file(folder.path(), "empty", "\n"), file(folder.path(), "text", "two\nlines"));
    for (flags, cause) in [
        (format!("--postgres-url-file={empty}"), "is empty"),
        (format!("--postgres-url-file={empty}-absent"), "empty-absent"),
        (format!("--postgres-url-file={text}"), "postgresql://"),
        (format!("--grpc-sink-url=http://127.0.0.1 --grpc-sink-token-file={text}"), "one line"),
        (format!("--grpc-sink-url=http://127.0.0.1 --grpc-sink-ca-file={text}"), "https://"),
        (format!("--grpc-sink-url=https://127.0.0.1 --grpc-sink-ca-file={text}"), "no PEM certificate"),
    ] {
        let error = format!("{:#}", Sinks::new(&options(&flags).unwrap()).err().unwrap());
        assert!(error.contains(cause), "{flags}: {error}");
    }
    assert!(Audit::open(&options(&format!("--audit-log={text}/audit.log")).unwrap()).is_err());
}
