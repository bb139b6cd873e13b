"""Downloads, from a hub on this machine."""

import hashlib
import io
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest

import axlane
from gguf_files import random_llama, write
from models import one_node

MODEL = one_node("Abs", ["N"])
OTHER = one_node("Neg", ["N"])
MAIN, TAGGED = "c" * 40, "d" * 40
NAME = "hf:some/model/abs.onnx"


class Handler(BaseHTTPRequestHandler):
    """A hub, which is also a SOCKS5 and an HTTP proxy that lead to itself."""

    server: "Hub"

    def handle(self) -> None:
        if self.connection.recv(1, socket.MSG_PEEK) == b"\5":
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(b"\5\0")
            self.server.tunnels.append(self.rfile.read(self.rfile.read(5)[4] + 2)[:-2].decode())
            self.wfile.write(b"\5\0\0\1" + bytes(6))
        super().handle()

    def do_CONNECT(self) -> None:
        self.server.tunnels.append(self.path.split(":")[0])
        self.send_response(200)
        self.end_headers()
        self.close_connection = False

    def do_HEAD(self) -> None:
        self.server.requests.append((self.command, self.headers["Authorization"]))
        commit, self.body = (TAGGED, OTHER) if "/v1/" in self.path or TAGGED in self.path else (MAIN, MODEL)
        self.body = self.server.files.get(self.path.rsplit("/", 1)[1], self.body)
        self.send_response(429 if self.server.wait else 200)
        self.send_header("Retry-After", str(self.server.wait))
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", f'"{hashlib.sha256(self.body).hexdigest()}"')
        self.send_header("Content-Length", str(len(self.body)))
        self.send_header("Connection", "close")
        self.end_headers()

    def do_GET(self) -> None:
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.requests: list[tuple[str, str | None]] = []
        self.tunnels: list[str] = []
        self.wait = 0
        self.files: dict[str, bytes] = {}


@pytest.fixture(autouse=True)
def hub(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Hub]:
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING")) or name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://{server.address}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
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


def test_a_wait_is_explained_and_an_interrupt_ends_it(hub: Hub, capsys: pytest.CaptureFixture[str]) -> None:
    hub.wait, start = 60, time.monotonic()
    # A process that was started in the background ignores the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        axlane.load(NAME)
    assert time.monotonic() - start < 10
    assert "429 Too Many Requests; trying again in 60.0 s" in capsys.readouterr().err


def test_the_cache_is_shared_with_huggingface_hub(hub: Hub, monkeypatch: pytest.MonkeyPatch) -> None:
    def theirs(repository: str, revision: str) -> bytes:
        # That library reads its variables when it is imported.
        call = f"hf_hub_download({repository!r}, 'abs.onnx', revision={revision!r})"
        script = f"from huggingface_hub import hf_hub_download; print({call})"
        return Path(subprocess.check_output([sys.executable, "-c", script], text=True).strip()).read_bytes()

    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    assert theirs("some/model", "v1") == OTHER
    assert axlane.load(NAME) == axlane.load(MODEL)
    assert axlane.load("hf:some/second@v1/abs.onnx") == axlane.load(OTHER)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    hub.requests.clear()
    for revision in ["v1", TAGGED]:
        assert axlane.load(f"hf:some/model@{revision}/abs.onnx") == axlane.load(OTHER)
    assert (theirs("some/model", "main"), theirs("some/second", "v1")) == (MODEL, OTHER)
    assert hub.requests == []


@pytest.mark.parametrize(("disabled", "sent"), [("0", "Bearer saved"), ("1", None)])
def test_the_token_is_sent_unless_that_is_turned_off(
    hub: Hub, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, disabled: str, sent: str | None
) -> None:
    (tmp_path / "token").write_text("saved")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", disabled)
    axlane.load(NAME)
    assert hub.requests == [("HEAD", sent), ("GET", sent)]


@pytest.mark.parametrize(
    ("name", "scheme"), [("ALL_PROXY", "socks5://"), ("all_proxy", "socks5h://"), ("HTTP_PROXY", "")]
)
def test_a_proxy_carries_every_request(hub: Hub, monkeypatch: pytest.MonkeyPatch, name: str, scheme: str) -> None:
    monkeypatch.setenv("HF_ENDPOINT", f"http://localhost:{hub.server_port}")
    monkeypatch.setenv(name, scheme + hub.address)
    assert axlane.load(NAME) == axlane.load(MODEL)
    assert hub.tunnels == ["localhost"] * 2
    monkeypatch.setenv("NO_PROXY", "elsewhere, localhost")
    axlane.load("hf:some/second/abs.onnx")
    assert (len(hub.tunnels), len(hub.requests)) == (2, 4)


def test_an_unusable_proxy_is_not_bypassed(hub: Hub, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ALL_PROXY", f"gopher://user:secret@{hub.address}")
    with pytest.raises(axlane.Error, match="ALL_PROXY is not the address") as raised:
        axlane.load(NAME)
    assert "secret" not in str(raised.value)
    assert hub.requests == []


def test_every_shard_of_a_gguf_file_is_fetched(hub: Hub, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    first = write(tmp_path / "tiny.gguf", *random_llama(), tensors_in_a_shard=4)
    hub.files = {path.name: path.read_bytes() for path in tmp_path.glob("*.gguf")}
    assert len(hub.files) == 3
    name = f"hf:some/model/q4/{first.name}"
    assert axlane.load(name) == axlane.load(first)

    monkeypatch.setenv("HF_HOME", str(tmp_path / "other"))
    line = [os.environ.get("AXLANE", "axlane"), "generate", "--raw", "--max-tokens", "4", "--json"]
    fetched, local = (json.loads(subprocess.check_output([*line, model, "ab"]))["tokens"] for model in [name, first])
    assert fetched == local != []
