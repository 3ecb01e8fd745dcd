"""Downloading pretrained weights, from a mock of the hub on the loopback interface."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub  # noqa: F401
import numpy as np
import safetensors.numpy

WEIGHTS = safetensors.numpy.save({"w": np.ones(100)})
FAULTS = ["missing", "failing", "dropped", "truncated", "garbled", "login"]
SCRIPT = """
import sys, time
time.sleep = lambda seconds: None  # The hub waits between its attempts.
from xpnet.applications.imagenet import download_weights
from xpnet.errors import DataError
for fault in sys.argv[1:]:
    try:
        download_weights(f"mock/{fault}")
    except DataError as error:
        print(ascii(str(error)))
with open(download_weights("mock/good"), "r+b") as cached:
    cached.truncate(50)
print(len(open(download_weights("mock/good"), "rb").read()))
"""


class Hub(BaseHTTPRequestHandler):
    """Serves the repositories `mock/<behaviour>`."""

    def do_HEAD(self, *headers):
        self.send_response(404 if "/missing/" in self.path else 200)
        about = [("X-Repo-Commit", "a" * 40), ("ETag", '"abc"'), ("Content-Length", len(WEIGHTS))]
        for header in (*about, *headers):
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        behaviour = self.path.split("/")[2]
        if behaviour == "failing":
            self.send_error(503)
        elif behaviour != "dropped":
            self.do_HEAD(*[("Content-Encoding", "gzip")] * (behaviour == "garbled"))
            faulty = {"truncated": b"", "login": b"<html>".ljust(len(WEIGHTS))}
            self.wfile.write(faulty.get(behaviour, WEIGHTS))

    def log_message(self, *args):
        pass


def test_any_failure_says_what_to_do_and_a_damaged_copy_is_replaced(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if name[:3] != "HF_"} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-c", SCRIPT, *FAULTS]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        server.shutdown()
    assert result.returncode == 0, result.stderr
    *errors, size = result.stdout.splitlines()
    for fault, error in zip(FAULTS, errors, strict=True):
        assert f"weights of mock/{fault} (" in error and "pass its path as `weights`" in error
    assert int(size) == len(WEIGHTS)
