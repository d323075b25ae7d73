#!/usr/bin/env python3
"""A mock captive portal: exchanges a visitor's MAC address for a token, and serves the guide page.

Start `rssentry demo`, which prints the directory of its token files. Run this script with the
portal.token in that directory, and open the URL that it prints.
"""

import argparse
import contextlib
import json
import urllib.request
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

REQUEST_TIMEOUT_SECONDS = 10
# URL path -> (file name, content type)
STATIC_FILES = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/guide.css": ("guide.css", "text/css"),
    "/guide.js": ("guide.js", "text/javascript"),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--service", default="http://127.0.0.1:8470", help="base URL of rssentry")
parser.add_argument(
    "--token-file",
    type=Path,
    default=Path.home() / ".local/state/rssentry/portal.token",
    help="file with a token that has the portal role [default: %(default)s]",
)
parser.add_argument(
    "--mac", default="02:00:00:00:00:01", help="visitor's MAC address [default: the demo visitor]"
)
parser.add_argument("--port", type=int, default=8471, help="port to listen on")
options = parser.parse_args()
service_url = options.service.rstrip("/")
if not options.token_file.is_file():
    parser.error(f"{options.token_file} does not exist; pass --token-file DATA_DIR/portal.token")


def look_up_mac(client_ip: str) -> str:
    """Return the MAC address of `client_ip`. This mock returns `--mac` for every client.

    A real portal looks `client_ip` up in its DHCP leases, and never trusts a MAC address that
    the client sends.
    """
    return options.mac


def request_visitor_token(mac: str) -> str:
    """Request a token that grants access to the position of the phone `mac` only."""
    request = urllib.request.Request(
        f"{service_url}/v1/visitor-tokens",
        data=json.dumps({"phone": mac}).encode(),
        headers={"Content-Type": "application/json"},
    )
    portal_token = options.token_file.read_text().strip()
    request.add_unredirected_header("Authorization", f"Bearer {portal_token}")
    # An empty ProxyHandler disables the proxies that the environment configures.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=REQUEST_TIMEOUT_SECONDS) as response:
        return json.load(response)["token"]


class PortalHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path in STATIC_FILES:
            file_name, content_type = STATIC_FILES[self.path]
            self.send_content(content_type, Path(__file__).with_name(file_name).read_bytes())
        elif self.path == "/session":
            self.start_session()
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def start_session(self) -> None:
        try:
            token = request_visitor_token(look_up_mac(self.client_address[0]))
        except OSError as error:
            self.log_error("cannot get a visitor token from %s: %s", service_url, error)
            self.send_error(HTTPStatus.BAD_GATEWAY)
            return
        session = json.dumps({"service": service_url, "token": token})
        self.send_content("application/json", session.encode())

    def send_content(self, content_type: str, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)


with ThreadingHTTPServer(("127.0.0.1", options.port), PortalHandler) as server:
    print(f"Open the visitor's page: http://127.0.0.1:{server.server_port}/", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()
