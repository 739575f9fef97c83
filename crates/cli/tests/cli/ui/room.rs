//! The page where room is short: on a phone, and with long names and lists.

use anyhow::Result;
use haulout_cli::view::{Stale, State};
use jiff::Timestamp;
use serde_json::json;

use crate::ui::browser::Browser;
use crate::ui::browser::key::*;
use crate::ui::fleets;
use crate::ui::site::Site;

/// Waits until the element is inside the window, and nothing covers its middle.
async fn until_in_view(browser: &Browser, selector: &str) -> Result<()> {
    let is_in_view = "(it, box = it?.getBoundingClientRect()) => box && box.top >= 0 && box.bottom <= innerHeight \
        && box.right <= innerWidth && it.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2))";
    browser.until(&format!("({is_in_view})($({}))", json!(selector))).await
}

const SIDEWAYS: &str =
    "$$('html, main, #map, #panel, #past').filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.id)";

#[tokio::test]
async fn show_11_a_tapped_node_and_the_stale_banner_are_in_view_on_a_phone() -> Result<()> {
    let Some(browser) = Browser::start().await? else { return Ok(()) };
    let site = Site::start(fleets::forty()).await?;
    browser.resize(1440, 900).await?;
    browser.open(&format!("{}#node=gpu-13", site.url)).await?;
    browser.until("$('.area') && $('.moment') && $('#ranking a')").await?;
    browser.photograph("fleet-1440").await?;

    for (width, height) in [(900, 700), (390, 844)] {
        site.edit(|view| view.stale = None);
        browser.resize(width, height).await?;
        browser.open(&site.url).await?;
        browser.until("$('.area') && $('#ranking a')").await?;
        assert_eq!(browser.eval(SIDEWAYS).await?, json!([]));
        browser.photograph(&format!("fleet-{width}")).await?;
        browser.eval("$('#past').scrollIntoView()").await?;
        until_in_view(&browser, ".area").await?;
        browser.photograph(&format!("plot-{width}")).await?;

        let cause = "the API server does not answer".to_owned();
        site.edit(|view| view.stale = Some(Stale { since: Timestamp::now(), cause }));
        until_in_view(&browser, "#lost p").await?;
        browser.click("[data-name=gpu-13]").await?;
        for selector in [".detail h2", ".reason", "#lost p", "#cluster", "#link"] {
            until_in_view(&browser, selector).await?;
        }
        assert_eq!(browser.eval("document.activeElement.id").await?, "panel");
        assert_eq!(browser.eval(SIDEWAYS).await?, json!([]));
        browser.photograph(&format!("stale-node-{width}")).await?;

        browser.click("[data-close]").await?;
        until_in_view(&browser, "[data-name=gpu-13]").await?;
        browser.press("/research/pretrain").await?;
        until_in_view(&browser, ".found a").await?;
    }
    browser.ensure_clean(&site.url).await
}

#[tokio::test]
async fn show_13_long_names_are_told_apart_a_state_is_found_and_a_list_opens() -> Result<()> {
    let Some(browser) = Browser::start().await? else { return Ok(()) };
    let gke = (1..=6).map(|n| format!("gke-training-prod-us-central1-a3-megagpu-pool-1-4f9c2d1e-x{n}kq"));
    let eks = (1..=2).map(|n| format!("ip-10-0-12-{n}.us-west-2.compute.internal"));
    let alike_at_both_ends = (1..=2).map(|n| format!("datacenter-west-hall-{n}-liquid-cooled-training-node"));
    let mut view = fleets::twelve();
    view.nodes = Vec::from_iter(gke.chain(eks).chain(alike_at_both_ends).zip(1..).map(|(name, number)| {
        let state = if number <= 6 { State::NeedsPerson } else { State::Draining };
        fleets::named(name, number, number.div_ceil(4), state)
    }));
    view.nodes.sort_by(|a, b| a.name.cmp(&b.name));
    view.incidents.iter_mut().zip(&view.nodes[2..]).for_each(|(incident, node)| incident.node = node.name.clone());
    view.rollouts.clear();
    let site = Site::start(view).await?;
    browser.open(&site.url).await?;

    let listed = "$$('.listing a').length";
    assert_eq!(browser.eval(listed).await?, 8);
    browser.until_text(".listing .more", "and 2 more").await?;
    browser.eval("$('.listing .more button').focus()").await?;
    browser.press(ENTER).await?;
    assert_eq!(
        browser.eval(&format!("[{listed}, document.activeElement.innerText]")).await?,
        json!([10, "…4f9c2d1e-x5kq"])
    );

    for (width, height) in [(390, 844), (1440, 900)] {
        browser.resize(width, height).await?;
        for names in [".cell b", ".listing a span"] {
            let whole = format!("$$('{names}').filter((it) => it.scrollWidth <= it.clientWidth)");
            assert_eq!(browser.eval(&format!("new Set({whole}.map((it) => it.innerText)).size")).await?, 10, "{names}");
        }
        assert_eq!(browser.eval(SIDEWAYS).await?, json!([]));
        browser.photograph(&format!("long-names-{width}")).await?;
    }
    browser.click(".listing .more button").await?;
    assert_eq!(browser.eval(listed).await?, 8);

    for (word, count) in [("stuck", 6), ("draining", 4)] {
        browser.press(&["/", ESCAPE, word].concat()).await?;
        assert_eq!(browser.eval(&format!("[{listed}, $$('.cell:not(.dimmed)').length]")).await?, json!([count, count]));
    }
    browser.ensure_clean(&site.url).await
}
