"""`axlane serve` on a port of its own."""

import http.client
import json
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass

import openai

from language_models import executable


@dataclass
class Server:
    process: subprocess.Popen
    port: int

    def client(self, key="none"):
        return openai.OpenAI(base_url=f"http://127.0.0.1:{self.port}/v1", api_key=key, max_retries=0)

    def send(self, path, body=None, headers=None):
        """A connection whose request has been sent. The body is bytes, or becomes JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", path, content, headers or {})
        return connection

    def ask(self, path, body=None, headers=None):
        connection = self.send(path, body, headers)
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        return response.status, text if path == "/metrics" else json.loads(text)

    def metrics(self):
        lines = [line.rsplit(" ", 1) for line in self.ask("/metrics")[1].splitlines() if not line.startswith("#")]
        return {name: float(value) for name, value in lines}

    def wait_for_queue(self, length):
        deadline = time.monotonic() + 60
        while self.metrics()["axlane_queued_requests"] != length:
            assert time.monotonic() < deadline, f"the queue never had {length} requests"
            time.sleep(0.01)


@contextmanager
def serving(*arguments):
    line = [executable(), "serve", *map(str, arguments), "--port", "0", "--threads", "1"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            notes = []
            while "Listening" not in "".join(notes[-1:]):
                notes.append(process.stderr.readline())
                assert notes[-1], notes
            yield Server(process, int(notes[-1].split(":")[-1].split("/")[0]))
        finally:
            process.kill()
