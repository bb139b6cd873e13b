"""Downloads, from a hub on this machine."""

import hashlib
import io
import os
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import pytest

import axlane
from models import one_node

MODEL = one_node("Abs", ["N"])


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self) -> None:
        self.send_response(200)
        self.send_header("X-Repo-Commit", "c" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(MODEL).hexdigest()}"')
        self.send_header("Content-Length", str(len(MODEL)))
        self.send_header("Connection", "close")
        self.end_headers()

    def do_GET(self) -> None:
        self.do_HEAD()
        self.wfile.write(MODEL)

    def log_message(self, format: str, *args: Any) -> None:
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING")) or name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield
        server.shutdown()


def test_progress_goes_to_standard_error_once(capsys: pytest.CaptureFixture[str]) -> None:
    assert axlane.Session("hf:some/model/abs.onnx").program == axlane.load(MODEL)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.splitlines()[-1].startswith("downloaded abs.onnx")
    axlane.Session("hf:some/model/abs.onnx")
    assert capsys.readouterr().err == ""


def test_an_interrupt_ends_a_download(monkeypatch: pytest.MonkeyPatch) -> None:
    class Interrupted(io.StringIO):
        def write(self, text: str) -> int:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sys, "stderr", Interrupted())
        axlane.load("hf:some/model/abs.onnx")
    assert axlane.load("hf:some/model/abs.onnx") == axlane.load(MODEL)
