//! Rows in PostgreSQL, over one connection however large the fleet is.

mod address;
mod legacy;
mod schema;
mod tls;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Transaction};
use tokio_util::task::AbortOnDropHandle;

use self::schema::Table;
use super::Tally;
use crate::entry::health_json;
use crate::transport::in_time;
use crate::{Entry, Options};

const ROWS_PER_INSERT: usize = 500;
/// The SQLSTATE classes that judge a row: bad data, a broken constraint, an exceeded limit.
const REFUSALS: [&str; 3] = ["22", "23", "54"];

pub struct Postgres {
    url_file: PathBuf,
    cluster: String,
    idle: Mutex<Option<Connection>>,
}

struct Connection {
    client: Client,
    /// The version of the schema, or 0 until it has been read.
    version: i32,
    _driver: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl Postgres {
    pub fn new(options: &Options) -> Result<Option<Self>> {
        let Some(url_file) = options.postgres_url_file.clone() else { return Ok(None) };
        address::read(&url_file)?;
        Ok(Some(Self { url_file, cluster: options.cluster_name.clone().unwrap_or_default(), idle: None.into() }))
    }

    pub async fn send(&self, entries: &[Entry], tally: &Tally) -> Result<()> {
        let mut idle = in_time("waiting behind other inserts", self.idle.lock()).await?;
        // Taken out while in use, so that a failure or a cancelled caller leaves no connection in an unknown state.
        let mut connection = match idle.take().filter(|connection| !connection.client.is_closed()) {
            Some(connection) => connection,
            None => in_time("connecting", self.connect()).await??,
        };
        let needed = entries.iter().map(|entry| Table::of(entry).version).max().unwrap_or_default();
        if connection.version < needed {
            let migrate = async { schema::migrate(begin(&mut connection.client).await?, needed).await };
            connection.version = in_time("migrating", migrate).await?.context("cannot prepare the database")?;
        }
        let mut batches: Vec<_> = entries.chunks(ROWS_PER_INSERT).rev().collect();
        while let Some(batch) = batches.pop() {
            match (in_time("the insert", self.insert(&mut connection.client, batch)).await?, batch) {
                (Ok(()), _) => tally.accept(batch.len()),
                (Err(error), _) if !is_refusal(&error) => return Err(error).context("cannot insert"),
                (Err(error), [entry]) => tally.refuse(entry.id(), format_args!("{:#}", anyhow::Error::from(error))),
                (Err(_), _) => {
                    let (earlier, later) = batch.split_at(batch.len() / 2);
                    batches.extend([later, earlier]);
                }
            }
        }
        *idle = Some(connection);
        Ok(())
    }

    async fn connect(&self) -> Result<Connection> {
        let (config, tls) = address::read(&self.url_file)?;
        let (client, driver) = config.connect(tls).await.map_err(tls::with_remedy).context("cannot connect")?;
        Ok(Connection { client, version: 0, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    async fn insert(&self, client: &mut Client, entries: &[Entry]) -> Result<(), tokio_postgres::Error> {
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        for entry in entries {
            tables.entry(Table::of(entry).name).or_default().push(without_nul(row(entry, &self.cluster)));
        }
        let transaction = begin(client).await?;
        for (table, rows) in tables {
            // Naming the columns lets any that a user has added take their defaults.
            let columns = rows[0].as_object().into_iter().flat_map(|row| row.keys().map(String::as_str));
            let columns = Vec::from_iter(columns).join(", ");
            let insert = format!(
                "INSERT INTO {table} ({columns}) SELECT {columns} FROM jsonb_populate_recordset(NULL::{table}, $1) \
                 ON CONFLICT DO NOTHING"
            );
            transaction.query_typed(&insert, &[(&Value::Array(rows), Type::JSONB)]).await?;
        }
        transaction.commit().await
    }
}

/// The server gives up before we do. A statement that we abandoned would keep its connection while we opened another.
async fn begin(client: &mut Client) -> Result<Transaction<'_>, tokio_postgres::Error> {
    let transaction = client.transaction().await?;
    let limits = "SET LOCAL statement_timeout = '20s'; SET LOCAL idle_in_transaction_session_timeout = '30s'";
    transaction.batch_execute(limits).await?;
    Ok(transaction)
}

fn is_refusal(error: &tokio_postgres::Error) -> bool {
    error.code().is_some_and(|state| REFUSALS.iter().any(|class| state.code().starts_with(class)))
}

fn row(entry: &Entry, cluster: &str) -> Value {
    let time = entry.time();
    match entry {
        Entry::Health { id, received, event } => json!({
            "id": id,
            "cluster": cluster,
            "time": time,
            "received": received,
            "node_name": event.node_name,
            "agent": event.agent,
            "check_name": event.check_name,
            "is_fatal": event.is_fatal,
            "is_healthy": event.is_healthy,
            "recommended_action": event.recommended_action,
            "message": event.message,
            "event": health_json(event, time),
        }),
        Entry::Work(work) => json!({
            "id": work.id,
            "cluster": cluster,
            "time": time,
            "kind": work.kind,
            "incident": work.incident,
            "incident_uid": work.incident_uid,
            "node_name": work.node_name,
            "node_uid": work.node_uid,
            "details": work.details,
        }),
        Entry::Node(it) => json!({
            "id": it.id,
            "cluster": cluster,
            "time": time,
            "type": it.kind,
            "history": it.history,
            "history_uid": it.history_uid,
            "seq": it.index,
            "node_name": it.subject.node_name,
            "node_uid": it.subject.node_uid,
            "node": it.subject,
            "entry": it.entry,
        }),
        Entry::Rollout { id, entry } => json!({
            "id": id,
            "cluster": cluster,
            "began": entry.began,
            "ended": entry.ended,
            "rollout": entry.rollout,
            "revision": entry.revision,
            "packages": entry.packages,
            "node_name": entry.node_name,
            "node_uid": entry.node_uid,
            "cordoned": entry.cordoned,
            "failure": entry.failure,
        }),
    }
}

/// Neither `text` nor `jsonb` can hold a NUL, so each becomes Unicode's symbol for one.
fn without_nul(value: Value) -> Value {
    let escape = |text: String| text.replace('\0', "\u{2400}");
    match value {
        Value::String(text) => escape(text).into(),
        Value::Array(items) => items.into_iter().map(without_nul).collect(),
        Value::Object(members) => members.into_iter().map(|(key, value)| (escape(key), without_nul(value))).collect(),
        other => other,
    }
}
