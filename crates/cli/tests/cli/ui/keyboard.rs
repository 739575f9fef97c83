//! The page with no pointer.

use anyhow::Result;
use serde_json::{Value, json};

use crate::ui::browser::Browser;
use crate::ui::browser::key::*;
use crate::ui::fleets;
use crate::ui::site::Site;

pub const CURSOR: &str = "document.getElementById(document.activeElement.getAttribute('aria-activedescendant'))";

/// The node that a screen reader is told of after these keys.
pub async fn after(browser: &Browser, keys: &str) -> Result<Value> {
    browser.press(keys).await?;
    browser.eval(&format!("{CURSOR}?.dataset.name")).await
}

#[tokio::test]
async fn the_keyboard_alone_reaches_everything() -> Result<()> {
    let Some(browser) = Browser::start().await? else { return Ok(()) };
    let site = Site::start(fleets::twelve()).await?;
    browser.open(&site.url).await?;

    assert_eq!(after(&browser, &[TAB, ENTER].concat()).await?, "gpu-1", "the first stop skips to the map");
    assert_eq!(browser.eval(&format!("getComputedStyle({CURSOR}).outlineStyle")).await?, "solid");
    // The three racks stand side by side.
    let moves = [
        (DOWN, "gpu-2"),
        (RIGHT, "gpu-6"),
        (UP, "gpu-5"),
        (UP, "gpu-5"),
        (LEFT, "gpu-1"),
        (END, "gpu-12"),
        (PAGE_UP, "gpu-5"),
        (PAGE_DOWN, "gpu-9"),
        (HOME, "gpu-1"),
        ("p", "gpu-11"),
        ("n", "gpu-3"),
    ];
    for (index, (key, node)) in moves.into_iter().enumerate() {
        assert_eq!(after(&browser, key).await?, node, "move {index}");
    }
    browser.press(ENTER).await?;
    browser.until_text("#spoken", "gpu-3 is stuck. incident/gpu-3-3fa9: two reboots").await?;
    assert_eq!(browser.eval("location.hash").await?, "#node=gpu-3");

    browser.press(TAB).await?;
    assert_eq!(browser.eval("document.activeElement.ariaLabel").await?, "Close gpu-3", "the map is one stop");
    browser.press(ENTER).await?;
    browser.until_text("#panel h2", "Nodes to look at").await?;
    assert_eq!(after(&browser, "").await?, "gpu-3", "the focus returns to the map");

    searching_and_filtering(&browser).await?;
    browser.ensure_clean(&site.url).await
}

async fn searching_and_filtering(browser: &Browser) -> Result<()> {
    let lit = async || browser.eval("$$('.cell:not(.dimmed)').map((it) => it.dataset.name)").await;
    browser.press("/Fallen R2").await?;
    assert_eq!(lit().await?, json!(["gpu-8"]));
    browser.until_text("#spoken", "1 node found").await?;
    browser.press(ENTER).await?;
    browser.until_text("#panel h2", "gpu-8").await?;
    assert_eq!(after(browser, ESCAPE).await?, "gpu-8");
    browser.until_text("#panel h2", "Matching nodes").await?;

    // A whole name wins over the names that it begins.
    browser.press(&["/gpu-1", ENTER].concat()).await?;
    browser.until("$('#panel h2').textContent === 'gpu-1'").await?;
    browser.press(&["/", ESCAPE].concat()).await?;
    assert_eq!(lit().await?.as_array().map(Vec::len), Some(12));

    // The legend comes after the search box, and "waiting" is its tenth state.
    browser.press(&TAB.repeat(10)).await?;
    browser.press(" ").await?;
    assert_eq!(browser.eval("$$('[aria-pressed=true]').map((it) => it.textContent)").await?, json!(["2 waiting"]));
    assert_eq!(lit().await?, json!(["gpu-7", "gpu-12"]));
    assert_eq!(after(browser, &["/", DOWN].concat()).await?, "gpu-7");
    assert_eq!(after(browser, RIGHT).await?, "gpu-12");
    Ok(())
}
