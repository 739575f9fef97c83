//! The plot, the ranking, and the search for a job or a pod.

use anyhow::Result;
use haulout_planner::Cause;
use serde_json::json;
use strum::VariantArray;

use crate::ui::browser::Browser;
use crate::ui::browser::key::*;
use crate::ui::fleets;
use crate::ui::site::Site;

async fn the_plot_has_patterns_words_and_a_table(browser: &Browser) -> Result<()> {
    browser.until("$('.area')?.ariaLabel.includes('On average: fault 0.5, hardware repair')").await?;
    let pattern = r##"(it) => $(getComputedStyle(it).fill.match(/#\w+/)[0]).innerHTML"##;
    let patterns = browser.eval(&format!("new Set($$('#causes rect').map({pattern})).size")).await?;
    assert_eq!(patterns, Cause::VARIANTS.len());

    // The axis ends at six.
    let last = "$$('.area [data-cause]').slice(-2).map((it) => ['data-cause', 'y', 'height'].map((name) => it.getAttribute(name)))";
    assert_eq!(browser.eval("$$('.area .level').map((it) => it.textContent)").await?, json!(["0", "3", "6"]));
    assert_eq!(browser.eval(last).await?, json!([["fault", "83.333%", "16.667%"], ["rollout", "33.333%", "50.000%"]]));
    browser.click("#past details summary").await?;
    let newest = browser.eval("$$('#numbers tbody tr:first-child td').map((it) => it.innerText)").await?;
    assert_eq!(newest, json!(["1", "0", "0", "0", "3", "0", "0", "0", "4"]));
    browser.click("#past details summary").await
}

async fn the_ranking_and_the_plot_follow_the_period(browser: &Browser) -> Result<()> {
    browser.until_text("#ranking .item", "gpu-10score 77 incidents").await?;
    assert_eq!(browser.eval("[$$('#numbers tbody tr').length, $('#extent').textContent]").await?, json!([84, ""]));
    browser.click("[value=day]").await?;
    browser.until("$$('#numbers tbody tr').length === 96").await?;
    browser.press(&[RIGHT, RIGHT].concat()).await?;
    browser.until_text("#ranking .item", "30 incidents").await?;
    browser.until_text("#extent", "The record is whole only since").await
}

#[tokio::test]
async fn the_page_tells_of_the_past() -> Result<()> {
    let Some(browser) = Browser::start().await? else { return Ok(()) };
    let site = Site::start(fleets::twelve()).await?;
    browser.resize(1440, 900).await?;
    browser.open(&site.url).await?;
    the_plot_has_patterns_words_and_a_table(&browser).await?;
    the_ranking_and_the_plot_follow_the_period(&browser).await?;
    a_search_finds_a_job_or_a_pod(&browser).await?;
    browser.ensure_clean(&site.url).await?;

    browser.eval("location.hash = 'workload=deployment/a/b'").await?;
    browser.until_text("#panel .problem", "Cannot read its history").await
}

async fn a_search_finds_a_job_or_a_pod(browser: &Browser) -> Result<()> {
    let found = async || browser.eval("$$('#panel .item a').map((it) => it.textContent)").await;
    browser.press("/pretr").await?;
    assert_eq!(found().await?, json!(["pod/research/pretrain-12", "gpu-6"]));
    browser.press(&[ESCAPE, "rollout/driver r3"].concat()).await?;
    assert_eq!(found().await?, json!(["gpu-12"]));
    browser.press(&[ESCAPE, "nodehold/gpu-9"].concat()).await?;
    assert_eq!(found().await?, json!(["gpu-9"]), "a claim is no job");

    for (text, title) in [("pod/research/gone-0", "pod/research/gone-0"), ("Research/Sweep_1", "job/research/Sweep_1")]
    {
        browser.press(&["/", ESCAPE, text, ENTER].concat()).await?;
        browser.until_text("#panel h2", title).await?;
        browser.until_text(".verdict", "Haulout has removed none of its pods").await?;
        browser.until_text("#spoken", "Haulout has removed none of its pods").await?;
        browser.until_text(".moment", "rollout/driver on gpu-6").await?;
        assert_eq!(browser.eval("$$('.marked').map((it) => it.dataset.name)").await?, json!(["gpu-6"]));
        browser.photograph("job-1440").await?;
        browser.press(ESCAPE).await?;
        browser.until("!$('.marked')").await?;
    }
    browser.click("[data-name=gpu-6]").await?;
    browser.until_text(".claim a", "research/pretrain-12").await?;
    browser.click(".claim a").await?;
    browser.until_text("#panel h2", "pod/research/pretrain-12").await
}
