//! A running `rssentry run` process and an HTTP client for it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{fs, thread};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};
use ureq::config::ConfigBuilder;
use ureq::http::{HeaderValue, Request, header};
use ureq::middleware::MiddlewareNext;
use ureq::typestate::AgentScope;
use ureq::{Agent, SendBody};

use super::{TEST_TIMEOUT, create_command, run_expecting_success, wait_for, wait_until};

/// Creates a client that sends no token, uses no proxy and returns 4xx and 5xx responses as `Ok`.
pub fn create_http_client() -> Agent {
    build_client_config().build().into()
}

fn build_client_config() -> ConfigBuilder<AgentScope> {
    let config = Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(TEST_TIMEOUT))
}

/// A `rssentry run` process. Dropping it sends SIGKILL.
pub struct Service {
    process: Child,
    log_file: NamedTempFile,
    pub port: u16,
    data_dir: PathBuf,
    _temporary_data_dir: Option<TempDir>,
    /// The contents of `api.token`.
    pub admin_token: String,
}

impl Service {
    /// Returns once the process listens for HTTP connections.
    pub fn spawn(command: &mut Command) -> Self {
        let log_file = NamedTempFile::new().unwrap();
        let process = command.stderr(log_file.reopen().unwrap()).spawn().unwrap();
        let mut service = Self {
            process,
            log_file,
            port: 0,
            data_dir: PathBuf::new(),
            _temporary_data_dir: None,
            admin_token: String::new(),
        };
        service.port = wait_for("the service to listen", || {
            assert_eq!(service.process.try_wait().unwrap(), None);
            let log = service.read_log();
            let (address, _) = log.split_once("listening on http")?.1.split_once('\n')?;
            address.rsplit_once(':')?.1.parse().ok()
        });
        let log = service.read_log();
        let token_file =
            log.split_once("the admin token is in ").unwrap().1.lines().next().unwrap();
        let token_file = command.get_current_dir().unwrap_or(Path::new("")).join(token_file);
        service.admin_token = fs::read_to_string(&token_file).unwrap().trim().into();
        service.data_dir = token_file.parent().unwrap().into();
        service
    }

    /// Ignores SIGXFSZ, so that the process survives [`Self::set_disk_full`].
    pub fn spawn_for_disk_faults(command: &Command) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", "trap '' XFSZ; exec \"$@\"", "-"]).arg(command.get_program());
        shell
            .args(command.get_args())
            .envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))));
        if let Some(directory) = command.get_current_dir() {
            shell.current_dir(directory);
        }
        Self::spawn(&mut shell)
    }

    /// While the disk is full, no write of this process succeeds, not even to its log.
    pub fn set_disk_full(&self, is_full: bool) {
        let limit = if is_full { "--fsize=0:" } else { "--fsize=unlimited:" };
        run_expecting_success(Command::new("prlimit").args([
            limit,
            "--pid",
            &self.pid().to_string(),
        ]));
    }

    pub fn start_embedded(model: &Path, listen_address: &str) -> Self {
        let data_dir = TempDir::new().unwrap();
        let mut command = create_command();
        command
            .args(["run", "--listen", listen_address, "--model"])
            .arg(model)
            .arg("--data-dir")
            .arg(data_dir.path());
        let mut service = Self::spawn(command.env("RUST_LOG", "trace")).wait_until_ready();
        service._temporary_data_dir = Some(data_dir);
        service
    }

    pub fn wait_until_ready(self) -> Self {
        wait_until("the service to be ready", || self.get("/readyz").0 == 200);
        self
    }

    pub fn get_data_file(&self, name: &str) -> PathBuf {
        self.data_dir.join(name)
    }

    /// Creates a client that sends the admin token, unless a request has its own `Authorization`.
    pub fn create_client(&self) -> Agent {
        let credentials = HeaderValue::try_from(format!("Bearer {}", self.admin_token)).unwrap();
        let add_credentials = move |mut request: Request<SendBody<'_>>,
                                    next: MiddlewareNext<'_>| {
            request.headers_mut().entry(header::AUTHORIZATION).or_insert(credentials.clone());
            next.handle(request)
        };
        build_client_config().middleware(add_credentials).build().into()
    }

    /// Returns the admin token as a line of an HTTP request's head.
    pub fn format_authorization_line(&self) -> String {
        format!("Authorization: Bearer {}\r\n", self.admin_token)
    }

    /// Returns the one-time sign-in link that `run` logged.
    pub fn find_sign_in_link(&self) -> String {
        let log = self.read_log();
        log.split_whitespace().find(|word| word.contains("/#/sign-in/")).unwrap().into()
    }

    pub fn format_url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let mut response = self.create_client().get(self.format_url(path)).call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    pub fn post_readings(&self, readings: &str) -> (u16, Value) {
        let mut response =
            self.create_client().post(self.format_url("/v1/readings")).send(readings).unwrap();
        (
            response.status().as_u16(),
            serde_json::from_reader(response.body_mut().as_reader()).unwrap(),
        )
    }

    /// Subscribes to `/v1/events`. The iterator ends when the service stops.
    pub fn subscribe_events(&self) -> impl Iterator<Item = Value> + use<> {
        let body =
            self.create_client().get(self.format_url("/v1/events")).call().unwrap().into_body();
        let lines = BufReader::new(body.into_reader()).lines().map(Result::unwrap);
        lines.filter_map(|line| Some(serde_json::from_str(line.strip_prefix("data: ")?).unwrap()))
    }

    /// Returns the samples keyed by `name{labels}`, without the `rssentry_` prefix.
    pub fn fetch_metrics(&self) -> BTreeMap<String, f64> {
        let (_, text) = self.get("/metrics");
        let samples =
            text.lines().filter_map(|line| line.strip_prefix("rssentry_")?.rsplit_once(' '));
        samples.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
    }

    pub fn fetch_metric(&self, name: &str) -> usize {
        self.fetch_metrics()[name] as usize
    }

    pub fn fetch_outcome_count(&self, outcome: &str) -> usize {
        self.fetch_metric(&format!("records_total{{outcome=\"{outcome}\"}}"))
    }

    /// Asserts that every record that was read or inherited has an outcome or is still pending.
    #[track_caller]
    pub fn assert_records_add_up(&self) {
        let metrics = self.fetch_metrics();
        let outcomes = metrics.iter().filter(|(name, _)| name.starts_with("records_total{"));
        assert_eq!(
            metrics["records_read_total"] + metrics["records_inherited"],
            outcomes.map(|(_, count)| count).sum::<f64>() + metrics["records_held"],
            "{metrics:#?}"
        );
    }

    pub fn read_log(&self) -> String {
        fs::read_to_string(&self.log_file).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn send_signal(&self, name: &str) {
        run_expecting_success(Command::new("kill").args(["-s", name, &self.pid().to_string()]));
    }

    /// Sends SIGTERM, asserts a successful exit, and returns the log.
    pub fn stop(mut self) -> String {
        self.send_signal("TERM");
        let status = wait_for("the service to stop", || self.process.try_wait().unwrap());
        assert!(status.success(), "{status}");
        self.read_log()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
        if thread::panicking() {
            eprintln!("Log of the service on port {}:\n{}", self.port, self.read_log());
        }
    }
}
