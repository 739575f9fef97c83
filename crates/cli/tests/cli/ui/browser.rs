//! A headless Chromium, driven over WebDriver.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(50);
const FLAGS: [&str; 10] = [
    "--headless",
    // Its sandbox refuses to run as root, and it opens only our own page.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // With a pipe, it ends when its driver does.
    "--remote-debugging-pipe",
    "--lang=en",
];

/// WebDriver's codes.
pub mod key {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const SHIFT: &str = "\u{e008}";
    pub const ESCAPE: &str = "\u{e00c}";
    pub const PAGE_UP: &str = "\u{e00e}";
    pub const PAGE_DOWN: &str = "\u{e00f}";
    pub const END: &str = "\u{e010}";
    pub const HOME: &str = "\u{e011}";
    pub const LEFT: &str = "\u{e012}";
    pub const UP: &str = "\u{e013}";
    pub const RIGHT: &str = "\u{e014}";
    pub const DOWN: &str = "\u{e015}";
}

/// A browser takes several processes, so the tests take turns.
static TURN: Mutex<()> = Mutex::const_new(());

pub struct Browser {
    client: reqwest::Client,
    session: String,
    driver: Child,
    _home: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Browser {
    /// `None`, with a word, where it is not installed.
    pub async fn start() -> Result<Option<Self>> {
        let (_turn, home) = (TURN.lock().await, tempfile::tempdir()?);
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("HOME", home.path()).env("TMPDIR", home.path());
        let mut driver = match command.stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0).spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let why = "there is no chromedriver; install the packages chromium and chromium-driver";
                ensure!(env::var_os("CI").is_none(), why);
                // The harness would swallow `eprintln!`.
                io::Write::write_all(&mut io::stderr(), format!("SKIPPED: {why}\n").as_bytes())?;
                return Ok(None);
            }
            driver => driver?,
        };
        let mut lines = BufReader::new(driver.stdout.take().context("stdout is piped")?).lines();
        let mut browser =
            Self { client: crate::ui::site::client()?, session: String::new(), driver, _home: home, _turn };
        while browser.session.is_empty() {
            let line = timeout(PATIENCE, lines.next_line()).await??.context("chromedriver ended")?;
            if let Some((_, port)) = line.split_once("started successfully on port ") {
                browser.session = format!("http://127.0.0.1:{}/session", port.trim_end_matches('.'));
            }
        }
        tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });

        let logs = json!({"browser": "ALL", "performance": "ALL"});
        let wanted = json!({"goog:chromeOptions": {"args": FLAGS}, "goog:loggingPrefs": logs});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).await?;
        browser.session += &format!("/{}", session["sessionId"].as_str().context("no session began")?);
        browser.resize(1600, 1000).await?;
        Ok(Some(browser))
    }

    pub async fn resize(&self, width: u32, height: u32) -> Result<()> {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await.map(drop)
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        let response = self.client.post(format!("{}{path}", self.session)).json(&body).timeout(PATIENCE).send().await?;
        let (status, mut answer) = (response.status(), response.json::<Value>().await?);
        ensure!(status.is_success(), "{path} {body}: {}", answer["value"]["message"]);
        Ok(answer["value"].take())
    }

    pub async fn devtools(&self, method: &str, parameters: Value) -> Result<Value> {
        self.post("/goog/cdp/execute", json!({"cmd": method, "params": parameters})).await
    }

    /// Opens the page, and waits until it shows a fleet.
    pub async fn open(&self, url: &str) -> Result<()> {
        self.post("/url", json!({"url": url})).await?;
        self.until_text("#link", "Live").await
    }

    /// The value of a JavaScript expression, in which `$` and `$$` find one element and all of them.
    pub async fn eval(&self, expression: &str) -> Result<Value> {
        let helpers = "const $ = (s) => document.querySelector(s), $$ = (s) => [...document.querySelectorAll(s)];";
        self.post("/execute/sync", json!({"script": format!("{helpers} return {expression}"), "args": []})).await
    }

    pub async fn until(&self, condition: &str) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while self.eval(&format!("Boolean({condition})")).await? != true {
            if Instant::now() > deadline {
                let text = self.eval("document.body.innerText.slice(0, 4000)").await?;
                bail!("never true: {condition}\n--- page\n{text}\n--- console\n{:#?}", self.log("browser").await?);
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    pub async fn until_text(&self, selector: &str, text: &str) -> Result<()> {
        self.until(&format!("$({})?.textContent.includes({})", json!(selector), json!(text))).await
    }

    /// Presses each of these keys in turn, wherever the focus is. A `SHIFT` that comes first is held throughout.
    pub async fn press(&self, keys: &str) -> Result<()> {
        let (held, keys) = keys.strip_prefix(key::SHIFT).map_or(("", keys), |rest| (key::SHIFT, rest));
        let (down, up) = (|key| json!({"type": "keyDown", "value": key}), |key| json!({"type": "keyUp", "value": key}));
        let strokes = keys.chars().flat_map(|key| [down(key), up(key)]);
        let strokes: Vec<_> = held.chars().map(down).chain(strokes).chain(held.chars().map(up)).collect();
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes});
        self.post("/actions", json!({"actions": [keyboard]})).await.map(drop)
    }

    pub async fn click(&self, selector: &str) -> Result<()> {
        let found = self.post("/element", json!({"using": "css selector", "value": selector})).await?;
        let id = found.as_object().and_then(|it| it.values().next()?.as_str()).context("no element")?;
        self.post(&format!("/element/{id}/click"), json!({})).await.map(drop)
    }

    /// `light` or `dark`.
    pub async fn prefer(&self, scheme: &str) -> Result<()> {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features).await.map(drop)
    }

    /// Saves the page in light and in dark, if `$UI_SCREENSHOTS` names a folder.
    pub async fn photograph(&self, name: &str) -> Result<()> {
        let Some(folder) = env::var_os("UI_SCREENSHOTS") else { return Ok(()) };
        for scheme in ["dark", "light"] {
            self.prefer(scheme).await?;
            let shot = self.devtools("Page.captureScreenshot", json!({})).await?;
            let png = BASE64_STANDARD.decode(shot["data"].as_str().context("no picture")?)?;
            fs::write(Path::new(&folder).join(format!("{name}-{scheme}.png")), png)?;
        }
        Ok(())
    }

    async fn log(&self, kind: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.post("/se/log", json!({"type": kind})).await?)?)
    }

    /// Checks that every request so far went below `url`, and that the console has no error and no refusal by the policy.
    pub async fn ensure_clean(&self, url: &str) -> Result<()> {
        let mut requests = Vec::new();
        for entry in self.log("performance").await? {
            let event: Value = serde_json::from_str(entry["message"].as_str().unwrap_or_default())?;
            if event["message"]["method"] == "Network.requestWillBeSent" {
                requests.extend(event["message"]["params"]["request"]["url"].as_str().map(str::to_owned));
            }
        }
        // What comes before is the browser's first, empty tab.
        let first = requests.iter().position(|it| it.starts_with(url)).context("the log lacks the page itself")?;
        ensure!(requests.contains(&format!("{url}updates")), "the log lacks the page's requests: {requests:#?}");
        ensure!(requests[first..].iter().all(|it| it.starts_with(url)), "a request went elsewhere: {requests:#?}");
        let console = self.log("browser").await?;
        ensure!(console.is_empty(), "the console has {console:#?}");
        Ok(())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if let Some(group) = self.driver.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            _ = kill_process_group(group, Signal::KILL);
        }
    }
}
