//! Versioned migrations.

use anyhow::{Context, Result, ensure};
use tokio_postgres::Transaction;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use crate::Entry;

/// Version N is the Nth. One that has been released never changes.
const MIGRATIONS: [&str; 2] =
    [include_str!("../../../migrations/0001_history.sql"), include_str!("../../../migrations/0002_node_history.sql")];
/// "haulout" in ASCII. Several replicas or clusters may meet an empty database at once.
const LOCK: i64 = 0x68_61_75_6c_6f_75_74;

pub struct Table {
    /// The version of the schema that added it.
    pub version: i32,
    pub name: &'static str,
}

impl Table {
    pub fn of(entry: &Entry) -> Self {
        let (version, name) = match entry {
            Entry::Health { .. } => (1, "haulout_health_events"),
            Entry::Work(_) => (1, "haulout_work"),
            Entry::Node(_) => (2, "haulout_node_history"),
            Entry::Rollout { .. } => (2, "haulout_rollouts"),
        };
        Self { version, name }
    }
}

/// Gives the version that the schema now has, which is at least `needed`.
///
/// A role that may only insert cannot migrate. It goes on writing to the tables that there are.
pub async fn migrate(mut transaction: Transaction<'_>, needed: i32) -> Result<i32> {
    let encoding: String = scalar(&transaction, "SELECT current_setting('server_encoding')").await?;
    ensure!(encoding == "UTF8", "its encoding is {encoding}, which cannot hold all text; make a database in UTF8");

    transaction.query_typed("SELECT pg_advisory_xact_lock($1)", &[(&LOCK, Type::INT8)]).await?;
    if scalar(&transaction, "SELECT to_regclass('haulout_migrations') IS NULL").await? {
        let create =
            "CREATE TABLE haulout_migrations (version integer PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now())";
        transaction.batch_execute(create).await?;
    }
    let mut found: i32 = scalar(&transaction, "SELECT coalesce(max(version), 0) FROM haulout_migrations").await?;
    let known = MIGRATIONS.len() as i32;
    ensure!(
        found <= known,
        "its schema has version {found}, and this Haulout knows only up to {known}; upgrade Haulout, or use another \
         database"
    );
    for (version, migration) in (1..).zip(MIGRATIONS) {
        if version <= found {
            continue;
        }
        match apply(&mut transaction, version, migration).await {
            Ok(()) => found = version,
            Err(error) if error.code() != Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                return Err(error).context(format!("migration {version} failed"));
            }
            Err(_) if found >= needed => break,
            Err(error) => {
                let remedy = "grant it CREATE on the schema and INSERT on haulout_migrations";
                return Err(error).context(format!("the role may not apply migration {version}; {remedy}"));
            }
        }
    }
    transaction.commit().await?;
    Ok(found)
}

/// All of it or nothing.
async fn apply(transaction: &mut Transaction<'_>, version: i32, migration: &str) -> Result<(), tokio_postgres::Error> {
    let savepoint = transaction.transaction().await?;
    savepoint.batch_execute(migration).await?;
    savepoint.query_typed("INSERT INTO haulout_migrations VALUES ($1)", &[(&version, Type::INT4)]).await?;
    savepoint.commit().await
}

async fn scalar<T: tokio_postgres::types::FromSqlOwned>(transaction: &Transaction<'_>, query: &str) -> Result<T> {
    Ok(transaction.query_typed(query, &[]).await?.first().context("the server sent no row")?.try_get(0)?)
}
