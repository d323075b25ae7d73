//! The service with default settings behind a real nginx, including the recipe in `docs/running.md`.

use std::process::{Command, Stdio};

use super::authorization::list_protected_routes;
use super::*;

/// An nginx that serves one `server` block. Its files are in `directory`.
struct Nginx {
    _daemon: Daemon,
    directory: TempDir,
    base_url: String,
}

impl Nginx {
    /// Replaces the ports and the certificate paths of the manual in `server_block`.
    fn start(server_block: &str, scheme: &str, service: &Service) -> Self {
        let directory = TempDir::new().unwrap();
        create_certificate(directory.path(), "proxy");
        let port = find_free_port();
        let server_block = server_block
            .replace("127.0.0.1:8470", &format!("127.0.0.1:{}", service.port))
            .replace("listen 443", &format!("listen 127.0.0.1:{port}"))
            .replace("/etc/ssl/wifi/fullchain.pem", "proxy.crt")
            .replace("/etc/ssl/wifi/privkey.pem", "proxy.key");
        let temporary_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|module| format!("{module}_temp_path {module};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}\n\
             http {{ access_log off; {temporary_paths}\n{server_block} }}"
        );
        let config_file = directory.path().join("nginx.conf");
        fs::write(&config_file, config).unwrap();
        let mut command = Command::new("/usr/sbin/nginx");
        command.args(["-e", "stderr", "-p"]).arg(directory.path()).arg("-c").arg(config_file);
        let daemon = Daemon::start(&mut command).wait_until_listening(port);
        Self { _daemon: daemon, directory, base_url: format!("{scheme}://127.0.0.1:{port}") }
    }

    /// Creates a `curl` command for `route`, a method and a path. An empty `token` is not sent.
    fn create_curl_command(&self, route: &str, token: &str) -> Command {
        let (method, path) = route.split_once(' ').unwrap();
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--no-buffer", "--noproxy", "*", "--cacert", "proxy.crt"]);
        curl.args(["--max-time", &TEST_TIMEOUT.as_secs().to_string(), "--request", method]);
        if !token.is_empty() {
            curl.args(["--oauth2-bearer", token]);
        }
        curl.arg(format!("{}{path}", self.base_url)).current_dir(&self.directory);
        curl
    }

    /// Returns the response's status code and body.
    fn send_request(&self, route: &str, token: &str, body: &str) -> (u16, String) {
        fs::write(self.directory.path().join("body"), body).unwrap();
        let mut curl = self.create_curl_command(route, token);
        curl.args(["--data-binary", "@body", "--write-out", "\n%{http_code}"]);
        let output = run_expecting_success(&mut curl);
        let (body, status) = output.rsplit_once('\n').unwrap();
        (status.parse().unwrap(), body.into())
    }

    #[track_caller]
    fn assert_every_protected_route_needs_a_token(&self) {
        for (route, _) in list_protected_routes() {
            assert_eq!(self.send_request(&route, "", "").0, 401, "{route}");
        }
    }
}

fn start_documented_proxy(service: &Service) -> Nginx {
    let (_, text) = include_str!("../../../docs/running.md").split_once("```nginx\n").unwrap();
    Nginx::start(text.split_once("```").unwrap().0, "https", service)
}

/// Such a proxy sends `Host: 127.0.0.1`, so its requests are indistinguishable from local ones.
#[test]
fn plain_proxy_pass_grants_no_access() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let server_block = "server { listen 443; location / { proxy_pass http://127.0.0.1:8470; } }";
    let nginx = Nginx::start(server_block, "http", &service);
    nginx.assert_every_protected_route_needs_a_token();
    assert_eq!(nginx.send_request("GET /v1/phones", &service.admin_token, "").0, 200);
}

#[test]
fn documented_proxy_serves_the_console_and_the_commands_and_hides_the_metrics() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let nginx = start_documented_proxy(&service);
    nginx.assert_every_protected_route_needs_a_token();
    assert_eq!(nginx.send_request("GET /metrics", "", "").0, 404);
    assert_contains(&nginx.send_request("GET /", "", "").1, "<title>rssentry</title>");

    let mut command = service.create_cli_command(&["token", "link", "--url", &nginx.base_url]);
    let link = run_expecting_success(
        command.arg("--ca-file").arg(nginx.directory.path().join("proxy.crt")),
    );
    let code = link.trim().strip_prefix(&format!("{}/#/sign-in/", nginx.base_url)).unwrap();
    let (_, session) =
        nginx.send_request("POST /v1/sessions", "", &json!({ "code": code }).to_string());
    let session: Value = serde_json::from_str(&session).unwrap();
    let session_token = session["token"].as_str().unwrap();
    assert_eq!(nginx.send_request("PUT /v1/silences/p", session_token, "").0, 204);
}

#[test]
fn documented_proxy_accepts_the_largest_body_and_does_not_buffer_streams() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let nginx = start_documented_proxy(&service);
    let streams = ["GET /v1/events", "GET /v1/phones/p/readings"].map(|route| {
        let mut curl = nginx.create_curl_command(route, &service.admin_token);
        let mut curl = curl.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(curl.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.next().is_some(), "{route} sent no keep-alive");
        (curl, lines)
    });

    let mut body = InputLine::to_json_lines(&simulate_stay("p", 0, 0..2));
    body.extend(std::iter::repeat_n('\n', (16 << 20) - body.len()));
    let feed_token = fs::read_to_string(service.get_data_file("feed.token")).unwrap();
    let (status, receipt) = nginx.send_request("POST /v1/readings", feed_token.trim(), &body);
    assert_eq!(status, 200, "{receipt}");
    for (mut curl, mut lines) in streams {
        assert!(lines.any(|line| line.contains(r#""phone":"p""#)));
        curl.kill().and_then(|()| curl.wait()).unwrap();
    }
}
