//! What the page shows of a small fleet, and how it follows changes.

use std::collections::HashSet;

use anyhow::Result;
use haulout_cli::view::{Command, ParkedView, SharedCauseView, Stale, State};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use strum::VariantArray;

use crate::ui::browser::Browser;
use crate::ui::fleets::{self, XID};
use crate::ui::records::UNREADABLE;
use crate::ui::site::{Link, Site, Tunnel};

const RACKS: &str = "$$('.rack').map((rack) => rack.ariaLabel)";

#[tokio::test]
async fn the_page_shows_the_fleet_and_follows_it() -> Result<()> {
    let Some(browser) = Browser::start().await? else { return Ok(()) };
    let site = Site::start(fleets::twelve()).await?;
    browser.open(&format!("{}#node=gpu-3", site.url)).await?;
    a_link_opens_a_node_beside_the_overview(&browser).await?;
    each_state_has_a_shape_of_its_own(&browser).await?;
    an_update_keeps_focus_and_selected_text(&browser, &site).await?;
    nodes_come_go_and_move(&browser, &site).await?;
    markup_from_the_cluster_stays_text(&browser, &site).await?;
    parked_machines_and_shared_causes_are_listed(&browser, &site).await?;
    browser.ensure_clean(&site.url).await?;

    browser.click(&format!("[data-name={UNREADABLE}]")).await?;
    browser.until_text("#panel", "Cannot read the timeline: you may not list incidents").await?;
    a_lost_connection_is_told_and_made_good(&browser, &site).await
}

async fn a_link_opens_a_node_beside_the_overview(browser: &Browser) -> Result<()> {
    for text in ["stuck", "two reboots have not cleared the fault", XID, "kubectl uncordon gpu-3", "joined the cluster"]
    {
        browser.until_text("#panel", text).await?;
    }
    for text in ["6 out, 6 allowed", "3 of 12 complete", "about 1h 30m left", "Open incidents3", "NeedsPerson"] {
        browser.until_text("#overview", text).await?;
    }
    assert_eq!(browser.eval(RACKS).await?, json!(["r1, 4 nodes", "r2, 4 nodes", "r3, 4 nodes"]));
    assert_eq!(browser.eval("$$('[aria-selected=true]').map((it) => it.ariaLabel)").await?, json!(["gpu-3, stuck"]));
    browser.until_text("#legend", "2 waiting3 in service").await?;
    browser.photograph("12").await
}

async fn parked_machines_and_shared_causes_are_listed(browser: &Browser, site: &Site) -> Result<()> {
    let (since, message) =
        (Timestamp::now() - SignedDuration::from_hours(24 * 9), "5 nodes in rack=r2 went dark together");
    let parked = |node: &str, has_node| {
        let (name, phase, reason) = (node.to_owned(), "Parked".to_owned(), "<b>fan</b> 3".to_owned());
        ParkedView { node: name.clone(), name, has_node, phase, since, reason, message: String::new() }
    };
    site.edit(|view| {
        *fleets::node_mut(view, "gpu-9") = fleets::node(9, 3, State::Parked);
        (view.parked, view.pools[0].parked, view.rollouts[0].parked) =
            (vec![parked("gpu-9", true), parked("away", false)], 1, 1);
        view.shared_causes = vec![SharedCauseView { message: message.into(), ..SharedCauseView::default() }];
    });
    for text in ["Parked2gpu-99d<b>fan</b> 3awayno Node · 9d", "for repairs1 parked", "complete · 1 parked", message]
    {
        browser.until_text("#overview", text).await?;
    }
    browser.click("[href='#node=away']").await?;
    browser.until_text("#panel", "parkedfor 9d").await?;
    browser.photograph("parked").await
}

async fn each_state_has_a_shape_of_its_own(browser: &Browser) -> Result<()> {
    let shape = "(it) => getComputedStyle(it).borderStyle + getComputedStyle(it, '::after').clipPath";
    let shapes: HashSet<String> =
        serde_json::from_value(browser.eval(&format!("$$('#legend .glyph').map({shape})")).await?)?;
    assert_eq!(shapes.len(), State::VARIANTS.len(), "{shapes:#?}");

    let mut grounds = HashSet::new();
    for scheme in ["dark", "light"] {
        browser.prefer(scheme).await?;
        grounds.insert(browser.eval("getComputedStyle(document.body).backgroundColor").await?.to_string());
    }
    assert_eq!(grounds.len(), 2);
    Ok(())
}

async fn an_update_keeps_focus_and_selected_text(browser: &Browser, site: &Site) -> Result<()> {
    let permissions = json!({"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]});
    browser.devtools("Browser.grantPermissions", permissions).await?;
    browser.click("[data-copy]").await?;
    browser.until_text("#spoken", "Copied").await?;
    assert_eq!(browser.eval("navigator.clipboard.readText()").await?, "kubectl uncordon gpu-3 --context prod");

    browser.eval("getSelection().selectAllChildren($('.fault p'))").await?;
    site.edit_node("gpu-3", |node| {
        node.state = State::Repairing;
        node.claims[0].message = "a third reboot is under way; see `haulout why gpu-3`".into();
        node.commands.insert(0, Command { line: "haulout resume gpu-3".into(), effect: "tries again".into() });
    });
    browser.until_text(".reason", "a third reboot").await?;
    browser.until_text(".moment", "a third reboot is under way; see `haulout why gpu-3 --context prod`").await?;
    browser.until_text("#legend", "0 stuck").await?;
    assert_eq!(browser.eval("$('[aria-selected=true]').ariaLabel").await?, "gpu-3, repairing");
    assert_eq!(browser.eval("document.activeElement.dataset.copy").await?, "kubectl uncordon gpu-3 --context prod");
    assert_eq!(browser.eval("getSelection().toString().trim()").await?, XID);

    // The row with the focus changes places.
    browser.eval("$('#overview .item [data-key=gpu-10]').focus()").await?;
    site.edit(|view| view.incidents.reverse());
    browser.until_text("#overview .item", "gpu-10").await?;
    assert_eq!(browser.eval("document.activeElement.textContent").await?, "gpu-10");
    Ok(())
}

async fn nodes_come_go_and_move(browser: &Browser, site: &Site) -> Result<()> {
    site.edit(|view| {
        view.nodes.retain(|node| node.name != "gpu-3");
        view.nodes.push(fleets::node(13, 10, State::InService));
        fleets::node_mut(view, "gpu-1").rack = None;
        let loose = fleets::node_mut(view, "gpu-2");
        (loose.rack, loose.pool) = (None, None);
    });
    browser.until_text("#panel", "There is no such node").await?;
    let racks =
        ["r1, 1 node", "r2, 4 nodes", "r3, 4 nodes", "r10, 1 node", "pool training, 1 node", "no rack or pool, 1 node"];
    assert_eq!(browser.eval(RACKS).await?, json!(racks));
    Ok(())
}

async fn markup_from_the_cluster_stays_text(browser: &Browser, site: &Site) -> Result<()> {
    let markup = r#"<img src="/seen" onerror="window.ran=1"><script>window.ran=1</script></p><em>&amp; "' bus</em>"#;
    site.edit(|view| {
        view.warnings = vec![markup.into()];
        view.stale = Some(Stale { since: jiff::Timestamp::now(), cause: markup.into() });
        view.nodes.iter_mut().for_each(|node| node.faults.iter_mut().for_each(|it| it.summary = markup.into()));
        fleets::node_mut(view, "gpu-6").claims[0].pods = vec![markup.into()];
        view.pools[0].name = markup.into();
        view.rollouts[0].problem = Some(markup.into());
        view.incidents[0].faults = vec![markup.into()];
        let node = fleets::node_mut(view, "gpu-8");
        (node.rack, node.summary) = (Some(markup.into()), markup.into());
        (node.faults[0].summary, node.claims[0].message) = (markup.into(), markup.into());
        node.commands[0].line = format!("{markup}\u{202e}\x1b");
    });
    browser.until_text("#warnings", markup).await?;
    browser.click("[data-name=gpu-8]").await?;
    for place in [".fault", ".reason", ".moment", "[data-name=gpu-8]", ".rack > p", "#overview h4", ".problem", ".item"]
    {
        browser.until_text(place, markup).await?;
    }
    assert_eq!(browser.eval("$('.command code').textContent").await?, format!("{markup}\u{fffd}\u{fffd}"));
    let elements = "[window.ran, $$('img, body script, em').length]";
    assert_eq!(browser.eval(elements).await?, json!([null, 1]), "but the logo");

    browser.click("[value=day]").await?;
    let hashes = [json!("node=gpu-6"), json!("workload=job/research/pretrain")];
    let places: [&[&str]; 2] = [&[".claim a", "#ranking", "#lost"], &[".verdict", ".moment"]];
    for (hash, places) in hashes.iter().zip(places) {
        browser.eval(&format!("location.hash = {hash}")).await?;
        for place in places {
            browser.until_text(place, markup).await?;
        }
        assert_eq!(browser.eval(elements).await?, json!([null, 1]), "{hash}");
    }
    browser.press("/onerror").await?;
    browser.until_text(".found", markup).await?;
    assert_eq!(browser.eval(elements).await?, json!([null, 1]));
    browser.press(crate::ui::browser::key::ESCAPE).await?;
    site.edit(|view| view.stale = None);
    Ok(())
}

async fn a_lost_connection_is_told_and_made_good(browser: &Browser, site: &Site) -> Result<()> {
    let tunnel = Tunnel::to(site).await?;
    browser.open(&tunnel.url).await?;
    tunnel.set(Link::Cut);
    browser.until_text("[role=alert]", "The connection to haulout ui is lost. What you see is from").await?;
    assert_eq!(
        browser.eval("[document.title, $$('.cell').length]").await?,
        json!(["Not connected · prod · Haulout", 12])
    );
    browser.photograph("lost").await?;

    site.edit(|view| view.nodes.retain(|node| node.name != "gpu-13"));
    tunnel.set(Link::Open);
    browser.until_text("#link", "Live").await?;
    assert_eq!(browser.eval("[$('[role=alert]').textContent, $$('.cell').length]").await?, json!(["", 11]));

    tunnel.set(Link::Hung);
    browser.until_text("#link", "Not connected").await
}
