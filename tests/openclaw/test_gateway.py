"""When a gateway counts as started. The answers are those of each release's own handlers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from runbook_lib.openclaw.gateway import is_ready
from runbook_lib.openclaw.install import locate

CONTROL_PAGE = (200, "<!doctype html>")  # what 2026.7 answers for a page that it does not have
BROKEN_CHANNEL = (503, json.dumps({"ready": False, "failing": ["telegram"]}))
STARTING = (503, json.dumps({"ready": False, "failing": ["startup-sidecars"]}))


@pytest.mark.parametrize(
    ("startupz", "readyz", "started"),
    [
        ((200, '{"ok": true}'), BROKEN_CHANNEL, True),
        ((503, '{"ok": false}'), STARTING, False),
        (CONTROL_PAGE, BROKEN_CHANNEL, True),
        (CONTROL_PAGE, STARTING, False),
        (CONTROL_PAGE, (200, '{"ready": true}'), True),
    ],
)
def test_a_broken_channel_is_no_reason_to_wait(startupz, readyz, started):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = startupz if self.path == "/startupz" else readyz
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        assert is_ready(server.server_port) is started
        server.shutdown()


def test_no_command_goes_to_another_gateway_and_a_service_may_drain(tmp_path):
    install = locate({"HOME": str(tmp_path), "OPENCLAW_GATEWAY_URL": "ws://127.0.0.1:1"})
    assert "OPENCLAW_GATEWAY_URL" not in install.command("agent")[1]
    assert install.host.time_limit("gateway stop --force") > 315
