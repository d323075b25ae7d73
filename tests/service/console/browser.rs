//! A minimal WebDriver client for Chromium.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, thread};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::ServerProcess;
use crate::support::{create_http_client, wait_for, wait_until};

pub mod key {
    pub const BACKSPACE: &str = "\u{e003}";
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const END: &str = "\u{e010}";
    pub const LEFT: &str = "\u{e012}";
    pub const UP: &str = "\u{e013}";
    pub const RIGHT: &str = "\u{e014}";
}

const CHROMIUM_FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync";
/// Serializes the browser tests, because Chromium needs much CPU and memory.
static BROWSER_LOCK: Mutex<()> = Mutex::new(());

pub struct Browser {
    session_url: String,
    _driver: ServerProcess,
    _profile: TempDir,
    _lock: MutexGuard<'static, ()>,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let lock = BROWSER_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        let profile = TempDir::new().unwrap();
        let mut driver = Command::new("chromedriver");
        driver.arg("--port=0").env("TMPDIR", profile.path());
        let driver = ServerProcess::spawn(&mut driver, "started successfully on port ");
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        let flags: Vec<_> =
            CHROMIUM_FLAGS.split(' ').chain(is_root.then_some("--no-sandbox")).collect();
        let capabilities = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }}});
        let id = &post_json(&driver.format_url("/session"), &capabilities).unwrap()["sessionId"];
        let session_url = driver.format_url(&format!("/session/{}", id.as_str().unwrap()));
        let browser = Self { session_url, _driver: driver, _profile: profile, _lock: lock };
        browser.resize(1440, 900);
        browser.navigate_to(url);
        browser
    }

    pub fn navigate_to(&self, url: &str) {
        self.send_command("url", json!({"url": url}));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let params =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params});
        self.send_command("goog/cdp/execute", command);
    }

    /// Executes `script` as a function body in the page, and returns its awaited result.
    #[track_caller]
    pub fn execute_script(&self, script: &str, args: Value) -> Value {
        self.send_command("execute/sync", json!({"script": script, "args": args}))
    }

    /// Returns the rendered text of the page.
    pub fn get_text(&self) -> String {
        self.execute_script("return document.body.innerText", json!([])).as_str().unwrap().into()
    }

    /// Returns the title and text of the page's first frame.
    pub fn get_frame_text(&self) -> String {
        self.send_command("frame", json!({"id": 0}));
        let text =
            self.execute_script("return document.title + document.body.innerText", json!([]));
        self.send_command("frame", json!({"id": null}));
        text.as_str().unwrap().into()
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        wait_until(&format!("the page to contain {text:?}"), || self.get_text().contains(text));
    }

    /// Waits for a link or button whose text or label contains `text`, and clicks the last match.
    #[track_caller]
    pub fn click(&self, text: &str) {
        let script = "return [...document.querySelectorAll('a, button')]
            .findLast((element) => (element.ariaLabel ?? element.innerText).includes(arguments[0]))";
        self.perform_action(script, text, "click", json!({}));
    }

    #[track_caller]
    pub fn type_into(&self, selector: &str, text: &str) {
        let script = "return document.querySelector(arguments[0])";
        self.perform_action(script, selector, "value", json!({"text": text}));
    }

    /// Sends each character of `keys` to the focused element.
    pub fn press_keys(&self, keys: &str) {
        let key_actions = keys.chars().flat_map(|key| {
            ["keyDown", "keyUp"].map(|action_type| json!({"type": action_type, "value": key}))
        });
        let keyboard =
            json!({"type": "key", "id": "keys", "actions": key_actions.collect::<Vec<_>>()});
        self.send_command("actions", json!({"actions": [keyboard]}));
    }

    /// Presses Tab until the focused element has the label or text `text`.
    #[track_caller]
    pub fn tab_to(&self, text: &str) {
        let script = "const element = document.activeElement;
            return (element.labels?.[0] ?? element).innerText";
        let is_focused = (0..100).any(|_| {
            self.press_keys(key::TAB);
            self.execute_script(script, json!([])) == text
        });
        assert!(is_focused, "Tab never reaches {text:?}");
    }

    /// Clicks the map `x` pixels right of its centre and `y` pixels below it.
    pub fn click_map(&self, [x, y]: [i32; 2]) {
        let map = self.execute_script("return document.querySelector('.overlay')", json!([]));
        let pointer_actions = json!([
            {"type": "pointerMove", "origin": map, "x": x, "y": y, "duration": 0},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]);
        let mouse = json!({"type": "pointer", "id": "mouse", "actions": pointer_actions});
        self.send_command("actions", json!({"actions": [mouse]}));
    }

    /// Waits until the map has opaque pixels in the theme colour `--{colour}`. Returns their mean x
    /// as a fraction of the canvas width.
    #[track_caller]
    pub fn wait_for_colour(&self, colour: &str) -> f64 {
        let script = "const probe = document.body.appendChild(document.createElement('i'));
            probe.style.color = `var(--${arguments[0]})`;
            const expected = [...getComputedStyle(probe).color.match(/\\d+/g), 255];
            probe.remove();
            let [sum, count] = [0, 0];
            for (const canvas of document.querySelectorAll('canvas')) {
              const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
              for (let offset = 0; offset < data.length; offset += 4) {
                if (data[offset + 3] < 255 || expected.some((channel, i) => channel != data[offset + i])) continue;
                sum += ((offset / 4) % canvas.width) / canvas.width;
                count++;
              }
            }
            return count ? sum / count : null;";
        wait_for(&format!("{colour} on the map"), || {
            self.execute_script(script, json!([colour])).as_f64()
        })
    }

    /// Fails on uncaught exceptions, missing console files and Content-Security-Policy violations.
    #[track_caller]
    pub fn assert_no_errors(&self) {
        let log = self.send_command("se/log", json!({"type": "browser"}));
        let is_error = |entry: &&Value| {
            entry["source"] != "network" || entry["message"].to_string().contains("/console/")
        };
        let errors: Vec<_> = log.as_array().unwrap().iter().filter(is_error).collect();
        assert!(errors.is_empty(), "{errors:#?}");
    }

    /// Saves `target/tmp/console-{name}.png` for manual inspection.
    pub fn save_screenshot(&self, name: &str) {
        let mut response =
            create_http_client().get(format!("{}/screenshot", self.session_url)).call().unwrap();
        let json: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
        let png = BASE64_STANDARD.decode(json["value"].as_str().unwrap()).unwrap();
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("console-{name}.png"));
        fs::write(file, png).unwrap();
    }

    /// Retries until the action succeeds, because a live page may replace an element at any time.
    #[track_caller]
    fn perform_action(&self, locator_script: &str, query: &str, action: &str, body: Value) {
        wait_for(&format!("{query:?} to accept {action}"), || {
            let element = self.execute_script(locator_script, json!([query]));
            let id = element.as_object()?.values().next()?.as_str()?;
            post_json(&format!("{}/element/{id}/{action}", self.session_url), &body).ok()
        });
    }

    #[track_caller]
    fn send_command(&self, path: &str, body: Value) -> Value {
        post_json(&format!("{}/{path}", self.session_url), &body).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if thread::panicking() {
            let script = json!({"script": "return document.body.innerText", "args": []});
            eprintln!(
                "Page text: {:?}",
                post_json(&format!("{}/execute/sync", self.session_url), &script)
            );
        }
        create_http_client().delete(&self.session_url).call().ok();
    }
}

fn post_json(url: &str, body: &Value) -> anyhow::Result<Value> {
    let mut response = create_http_client().post(url).send(body.to_string())?;
    let mut json: Value = serde_json::from_reader(response.body_mut().as_reader())?;
    anyhow::ensure!(response.status().is_success(), "{url}: {}", json["value"]["message"]);
    Ok(json["value"].take())
}
