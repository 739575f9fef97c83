//! The page on the real viewer, with a stand-in for the API server.

use anyhow::{Context, Result};
use haulout_cli::Connection;
use haulout_cli::web::Source;
use serde_json::json;

use crate::ui::api::{ApiServer, Mode};
use crate::ui::browser::Browser;
use crate::ui::site::serve;

#[tokio::test]
async fn show_09_the_page_and_its_commands_name_the_cluster() -> Result<()> {
    let Some(browser) = Browser::start().await? else { return Ok(()) };
    let api = ApiServer::start().await?;
    let file = format!("--kubeconfig '{}'", api.connection.kubeconfig.as_ref().context("it has one")?.display());
    let chosen = Connection { context: Some("prod's".into()), namespace: Some("ops".into()), ..api.connection.clone() };
    let cases = [
        (&chosen, "prod's", format!(r"{file} --context 'prod'\''s'"), " -n ops"),
        // The current context may be another by the time that a command is pasted.
        (&api.connection, "admin@lab", format!("{file} --context admin@lab"), ""),
    ];
    for (connection, name, flags, namespace) in cases {
        let (url, _server) = serve(Source::connect(connection, None, None).await?).await?;
        browser.open(&format!("{url}#node=gpu-1")).await?;
        browser.until_text("#cluster", name).await?;
        browser.until_text("#about", "API server 127.0.0.1").await?;
        browser.until(&format!("document.title === {}", json!(format!("gpu-1 · {name} · Haulout")))).await?;
        let commands = browser.eval("$$('.command code').map((it) => it.textContent)").await?;
        assert_eq!(commands, json!([format!("kubectl uncordon gpu-1 {flags}")]));
        // A warning quotes it, and so does an error.
        for place in ["#warnings", "#extent"] {
            browser.until_text(place, &format!("`haulout doctor {flags}{namespace}`")).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn show_12_the_page_is_not_live_while_the_api_server_is_lost() -> Result<()> {
    let Some(browser) = Browser::start().await? else { return Ok(()) };
    let api = ApiServer::start().await?;
    let (url, _server) = serve(Source::connect(&api.connection, None, None).await?).await?;
    browser.open(&url).await?;

    api.set(Mode::Hanging);
    browser.until_text("[role=alert]", "the API server does not answer").await?;
    let header = "[$('#link').textContent, document.body.className, document.title]";
    assert_eq!(browser.eval(header).await?, json!(["Stale", "lost", "Stale · admin@lab · Haulout"]));
    assert_eq!(browser.eval("$('#warnings').textContent.includes('API server')").await?, false, "it is said once");

    api.set(Mode::Unauthorized);
    browser.until_text("[role=alert]", "\"Unauthorized\"; log in again").await?;

    // The old watches will never tell of the new node.
    api.set(Mode::Answering(2));
    browser.until_text("#link", "Live").await?;
    assert_eq!(browser.eval("[$('[role=alert]').textContent, $$('.cell').length]").await?, json!(["", 2]));
    Ok(())
}
