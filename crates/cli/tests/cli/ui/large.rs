//! The page at 5,000 nodes.

use anyhow::{Context, Result};
use haulout_cli::view::{FleetView, State};
use serde_json::json;

use crate::ui::browser::Browser;
use crate::ui::browser::key::*;
use crate::ui::fleets;
use crate::ui::keyboard::{CURSOR, after};
use crate::ui::site::Site;

const NODES: usize = 5000;

#[tokio::test]
async fn an_update_of_a_large_fleet_touches_only_its_own_cells() -> Result<()> {
    let Some(browser) = Browser::start().await? else { return Ok(()) };
    let site = Site::start(fleets::large(NODES)).await?;
    browser.open(&site.url).await?;
    assert_eq!(browser.eval("[$$('.cell').length, $$('.rack').length]").await?, json!([NODES, NODES.div_ceil(18)]));
    assert_eq!(browser.eval("$('#past').open").await?, false, "the map needs the room");
    browser.photograph("5000").await?;

    assert_eq!(browser.eval("$('#map').scrollHeight - $('#map').clientHeight").await?, 0, "all of it is in sight");

    // Now the map has to scroll. A rack is six wide.
    browser.resize(1280, 720).await?;
    assert_eq!(after(&browser, &[TAB, ENTER, DOWN, RIGHT].concat()).await?, "gpu-8");
    assert_eq!(after(&browser, &[END, ENTER].concat()).await?, "gpu-5000");
    browser.until_text("#tip:not([hidden])", "gpu-5000").await?;
    browser.until_text("#panel h2", "gpu-5000").await?;
    let place = format!("[$('#map').scrollTop, {CURSOR}.ariaLabel, {CURSOR}.ariaSelected]");
    let before = browser.eval(&place).await?;
    assert!(before[0].as_f64() > Some(0.0), "{before}");

    let record = "(changes) => changes.forEach((change) => touched.add(change.target.dataset.name))";
    let observe = "observe($('#map'), {subtree: true, childList: true, attributes: true})";
    browser.eval(&format!("(window.touched = new Set(), new MutationObserver({record}).{observe})")).await?;
    site.edit_node("gpu-2", |node| *node = fleets::node(2, 1, State::Draining));
    browser.until("$('[data-name=gpu-2]').dataset.state === 'draining'").await?;
    assert_eq!(browser.eval("[...touched]").await?, json!(["gpu-2"]));
    assert_eq!(browser.eval(&place).await?, before);

    site.edit(|view| view.nodes.retain(|node| node.name != "gpu-3"));
    browser.until("!$('[data-name=gpu-3]')").await?;
    assert_eq!(browser.eval(&place).await?, before);

    site.edit(|view| *view = fleets::large(400));
    browser.until("$$('.cell').length === 400").await?;
    assert_eq!(after(&browser, "").await?, "gpu-400", "the cursor outlives its node");
    browser.photograph("400").await?;
    browser.ensure_clean(&site.url).await
}

/// Notes, for each update that has nodes, its size, when it arrived and when the next frame was done.
const STOPWATCH: &str = r#"
    window.laps = [];
    window.EventSource = class extends EventSource {
        constructor(url) {
            super(url);
            this.addEventListener("message", ({ data }) => {
                const arrived = performance.now();
                const lap = () => laps.push([data.length, arrived, performance.now()]);
                if (data.includes('"ready"')) requestAnimationFrame(() => setTimeout(lap));
            });
        }
    };"#;

#[tokio::test]
#[ignore = "a benchmark"]
async fn measure() -> Result<()> {
    const RUNS: usize = 9;
    let browser = Browser::start().await?.context("it needs a browser")?;
    let site = Site::start(fleets::large(NODES)).await?;
    browser.devtools("Page.addScriptToEvaluateOnNewDocument", json!({"source": STOPWATCH})).await?;
    let lap = async || {
        browser.until("laps.length > 0").await?;
        anyhow::Ok(serde_json::from_value::<(usize, f64, f64)>(browser.eval("laps.pop()").await?)?)
    };
    let report = |what: &str, mut laps: Vec<(usize, f64)>| {
        laps.sort_by(|a, b| a.1.total_cmp(&b.1));
        println!("{what}: {} bytes, median {:.0} ms, least {:.0} ms", laps[RUNS / 2].0, laps[RUNS / 2].1, laps[0].1);
    };
    let (mut whole, mut drawing) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        browser.open(&site.url).await?;
        let (bytes, arrived, done) = lap().await?;
        whole.push((bytes, done));
        drawing.push((bytes, done - arrived));
    }
    report("from navigation to the whole map", whole);
    report("of that, after the fleet arrived", drawing);
    for count in [1, 100] {
        let mut laps = Vec::new();
        for state in [State::Draining, State::Updating].into_iter().cycle().take(RUNS) {
            site.edit(|view: &mut FleetView| view.nodes.iter_mut().take(count).for_each(|node| node.state = state));
            laps.push(lap().await.map(|(bytes, arrived, done)| (bytes, done - arrived))?);
        }
        report(&format!("an update of {count}"), laps);
    }
    Ok(())
}
