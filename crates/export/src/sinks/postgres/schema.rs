//! Versioned migrations.

use anyhow::{Context, Result, ensure};
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

/// Version N is the Nth. One that has been released never changes.
const MIGRATIONS: [&str; 1] = [include_str!("../../../migrations/0001_history.sql")];
/// "haulout" in ASCII. Several replicas or clusters may meet an empty database at once.
const LOCK: i64 = 0x68_61_75_6c_6f_75_74;

/// Changes nothing where the schema is current, so a role that may only insert is then enough.
pub async fn migrate(transaction: Transaction<'_>) -> Result<()> {
    let encoding: String = scalar(&transaction, "SELECT current_setting('server_encoding')").await?;
    ensure!(encoding == "UTF8", "its encoding is {encoding}, which cannot hold all text; make a database in UTF8");

    transaction.query_typed("SELECT pg_advisory_xact_lock($1)", &[(&LOCK, Type::INT8)]).await?;
    if scalar(&transaction, "SELECT to_regclass('haulout_migrations') IS NULL").await? {
        let create =
            "CREATE TABLE haulout_migrations (version integer PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now())";
        transaction.batch_execute(create).await?;
    }
    let found: i32 = scalar(&transaction, "SELECT coalesce(max(version), 0) FROM haulout_migrations").await?;
    let known = MIGRATIONS.len() as i32;
    ensure!(
        found <= known,
        "its schema has version {found}, and this Haulout knows only up to {known}; upgrade Haulout, or use another \
         database"
    );
    for (version, migration) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
        transaction.batch_execute(migration).await.with_context(|| format!("migration {version} failed"))?;
        transaction.query_typed("INSERT INTO haulout_migrations VALUES ($1)", &[(&version, Type::INT4)]).await?;
    }
    Ok(transaction.commit().await?)
}

async fn scalar<T: tokio_postgres::types::FromSqlOwned>(transaction: &Transaction<'_>, query: &str) -> Result<T> {
    Ok(transaction.query_typed(query, &[]).await?.first().context("the server sent no row")?.try_get(0)?)
}
