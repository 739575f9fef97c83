use futures::future::try_join_all;
use haulout_export::{Entry, Sinks};
use haulout_health::HealthEvent;

use crate::harness::{AWKWARD, certificates, counts, entry, file, id, rollout, saying, sinks, until};
use crate::postgres_certificates::link_07_the_manuals_certificates_are_judged_as_libpq_judges_them;
use crate::postgres_server::Postgres;

const MESSAGES: &str = "SELECT message FROM haulout_health_events ORDER BY id";

/// One server serves every check, each with a database of its own.
#[tokio::test]
async fn history_is_kept_in_a_real_postgresql() {
    let Some(server) = Postgres::start().await else { return };
    replicas_migrate_once_and_a_fleet_shares_their_connections(&server).await;
    any_text_is_stored_and_a_refused_row_holds_up_no_other(&server).await;
    version_1_is_written_by_a_role_that_may_only_insert_until_another_migrates_it(&server).await;
    version_2_is_opened(&server).await;
    an_unfit_database_is_left_alone(&server).await;
    tls_follows_sslmode(&server).await;
    link_07_the_manuals_certificates_are_judged_as_libpq_judges_them(&server).await;
}

async fn on_new_database(server: &Postgres, name: &str) -> Sinks {
    server.sql("postgres", &format!("CREATE DATABASE {name}")).await;
    sinks(&format!("{} --cluster-name=prod", server.flag(name)))
}

async fn failure(sinks: &Sinks) -> String {
    format!("{:#}", sinks.send("postgres", &[saying(9, "")]).await.unwrap_err())
}

async fn replicas_migrate_once_and_a_fleet_shares_their_connections(server: &Postgres) {
    let replicas = [on_new_database(server, "fleet").await, sinks(&server.flag("fleet"))];
    let sends = (0..100).map(|number| {
        let replica = replicas[number % 2].clone();
        tokio::spawn(async move { replica.send("postgres", &[saying(number / 2, ""), saying(0, "")]).await.unwrap() })
    });
    try_join_all(sends).await.unwrap();
    assert_eq!(server.sql("fleet", MESSAGES).await.len(), 50);
    assert_eq!(server.sql("fleet", "SELECT version FROM haulout_migrations ORDER BY 1").await, ["1", "2"]);

    let end_ours = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'haulout'";
    assert_eq!(server.sql("postgres", end_ours).await, ["t", "t"]);
    let many = Vec::from_iter((0..1200).map(|number| saying(number, "")));
    until("it connects again", async || replicas[0].send("postgres", &many).await.is_ok()).await;
    assert_eq!(server.sql("fleet", MESSAGES).await.len(), 1200);
}

async fn any_text_is_stored_and_a_refused_row_holds_up_no_other(server: &Postgres) {
    let sinks = on_new_database(server, "texts").await;
    let metadata = [(AWKWARD.into(), AWKWARD.into())].into();
    let event = HealthEvent { message: AWKWARD.into(), metadata, is_fatal: true, ..HealthEvent::default() };
    sinks.send("postgres", &[entry(1, event)]).await.unwrap();
    let stored = AWKWARD.replace('\0', "␀");
    let read = "SELECT event->'metadata'->>message FROM haulout_health_events \
                WHERE cluster = 'prod' AND is_fatal AND recommended_action = 'NONE' AND time = '2026-08-20T12:00:05Z'";
    assert_eq!(server.sql("texts", read).await, [&*stored]);

    let alter = "ALTER TABLE haulout_health_events ADD CHECK (message <> 'bad'), ADD own int NOT NULL DEFAULT 1";
    server.sql("texts", alter).await;
    sinks.send("postgres", &[saying(2, "before"), saying(3, "bad"), saying(4, "after")]).await.unwrap();
    assert_eq!(server.sql("texts", MESSAGES).await, [&stored, "before", "after"]);

    server.sql("texts", "DROP TABLE haulout_health_events").await;
    assert!(failure(&sinks).await.contains("does not exist"));
    assert_eq!(counts(&sinks, "postgres"), [3, 1, 1]);
}

async fn version_1_is_written_by_a_role_that_may_only_insert_until_another_migrates_it(server: &Postgres) {
    server.sql("postgres", "CREATE DATABASE old").await;
    server.sql("old", include_str!("../fixtures/schema-v1.sql")).await;
    let role = r#"CREATE ROLE "A-writer" LOGIN PASSWORD 'pw'; GRANT SELECT ON haulout_migrations TO "A-writer";
                  GRANT INSERT ON haulout_health_events, haulout_work TO "A-writer";
                  REVOKE CREATE ON SCHEMA public FROM PUBLIC"#;
    server.sql("old", role).await;
    // Each reads its URL from the same file, as it connects.
    let as_writer = || server.flag_for(&format!("postgres://A-writer:pw@127.0.0.1:{}/old", server.port));
    let (writer, tuning) = (sinks(&as_writer()), [Entry::Rollout { id: id(1), entry: rollout("tuning") }]);
    writer.send("postgres", &[saying(1, "a repeat"), saying(2, "new")]).await.unwrap();
    let error = format!("{:#}", writer.send("postgres", &tuning).await.unwrap_err());
    assert!(error.contains("grant it CREATE on the schema and INSERT on haulout_migrations"), "{error}");

    // The remedy is enough for another role, and the first needs no new grant.
    let role = "CREATE ROLE migrator LOGIN PASSWORD 'pw' IN ROLE \"A-writer\"; \
                GRANT CREATE ON SCHEMA public TO migrator; GRANT INSERT ON haulout_migrations TO migrator";
    server.sql("old", role).await;
    let migrator = sinks(&server.flag_for(&format!("postgres://migrator:pw@127.0.0.1:{}/old", server.port)));
    migrator.send("postgres", &[saying(2, "a repeat"), saying(3, "newer")]).await.unwrap();
    as_writer();
    writer.send("postgres", &tuning).await.unwrap();
    assert_eq!(server.sql("old", MESSAGES).await, ["from version 1", "new", "newer"]);
    assert_eq!(server.sql("old", "SELECT kind FROM haulout_work").await, ["node.drained"]);
    let read = "SELECT concat_ws(' ', rollout, packages, node_name, ended - began, cordoned, failure IS NULL) \
                FROM haulout_rollouts";
    assert_eq!(server.sql("old", read).await, ["tuning sysctl:1.0.0 gpu-1 00:01:00 f t"]);
}

async fn version_2_is_opened(server: &Postgres) {
    let sinks = on_new_database(server, "second").await;
    server.sql("second", include_str!("../fixtures/schema-v2.sql")).await;
    sinks.send("postgres", &[Entry::Rollout { id: id(1), entry: rollout("tuning") }]).await.unwrap();
    assert_eq!(server.sql("second", "SELECT rollout FROM haulout_rollouts ORDER BY 1").await, ["driver", "tuning"]);
    assert_eq!(server.sql("second", "SELECT type FROM haulout_node_history").await, ["Cordoned"]);
    let columns = "SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable) \
                   FROM information_schema.columns WHERE table_schema = 'public' ORDER BY 1";
    assert_eq!(server.sql("second", columns).await, server.sql("old", columns).await);
}

async fn an_unfit_database_is_left_alone(server: &Postgres) {
    server.sql("old", "INSERT INTO haulout_migrations VALUES (1000)").await;
    assert!(failure(&sinks(&server.flag("old"))).await.contains("version 1000"));
    assert_eq!(server.sql("old", MESSAGES).await.len(), 3);
    server.sql("postgres", "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0").await;
    assert!(failure(&sinks(&server.flag("latin"))).await.contains("UTF8"));
}

async fn tls_follows_sslmode(server: &Postgres) {
    let (own, other) = (server.path("ca"), file(server.folder.path(), "other", &certificates().authority));
    let own = own.display();
    let cases = [
        ("127.0.0.1", "disable".to_owned(), Some("f")),
        ("127.0.0.1", "prefer".to_owned(), Some("t")),
        ("127.0.0.1", "require".to_owned(), Some("t")),
        ("127.0.0.1", format!("require&sslrootcert={other}"), None),
        ("127.0.0.1", format!("verify-ca&sslrootcert={own}"), Some("t")),
        ("127.0.0.1", format!("verify-full&sslrootcert={own}"), None),
        ("localhost", format!("verify-full&sslrootcert={own}"), Some("t")),
        ("localhost", format!("verify-full&sslrootcert={other}"), None),
    ];
    for (case, (host, mode, is_encrypted)) in cases.into_iter().enumerate() {
        let url =
            format!("postgres://admin:p%40ss@{host}:{}/fleet?sslmode={mode}&application_name={case}", server.port);
        let sinks = sinks(&server.flag_for(&url));
        let Some(is_encrypted) = is_encrypted else {
            assert!(failure(&sinks).await.contains("certificate"), "{url}");
            continue;
        };
        sinks.send("postgres", &[saying(1, "")]).await.expect(&url);
        let ssl =
            format!("SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = '{case}'");
        assert_eq!(server.sql("postgres", &ssl).await, [is_encrypted], "{url}");
    }
}
