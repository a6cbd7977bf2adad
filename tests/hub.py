"""A stand-in for the Hugging Face Hub on loopback, with the one dataset `acme/wiki`."""

import hashlib
import json
import math
import os
import re
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMITS = {"main": "a" * 40, "v1": "b" * 40}
CARD = """---
configs:
- config_name: de
  default: true
  data_files: [{split: train, path: de-train.jsonl}, {split: test, path: de-test.jsonl}]
- config_name: fr
  data_files: [{split: train, path: fr-train.jsonl}]
---
"""


def files_at(branch):
    files = {"README.md": CARD.encode()}
    for config, split in [("de", "train"), ("de", "test"), ("fr", "train")]:
        row = {"text": f"{branch} {config} {split}"}
        files[f"{config}-{split}.jsonl"] = json.dumps(row).encode() + b"\n"
    return files


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests += 1
        if self.server.requests > self.server.answers:
            return self.reply(b"", 429)
        route = re.fullmatch(
            r"(?:/api)?/datasets/acme/wiki(?:/([\w-]+)/([^/]+)/?(.*))?",
            unquote(urlsplit(self.path).path),
        )
        if not route:
            return self.reply(b"", 404, {"X-Error-Code": "RepoNotFound"})
        action, revision, name = route[1], route[2] or "main", route[3]
        branch = next((key for key, sha in COMMITS.items() if revision in (key, sha)), None)
        if not branch:
            return self.reply(b"", 404, {"X-Error-Code": "RevisionNotFound"})
        files, headers = files_at(branch), {"X-Repo-Commit": COMMITS[branch]}
        oids = {path: hashlib.sha1(content).hexdigest() for path, content in files.items()}
        if action in (None, "revision"):
            return self.reply(json.dumps({"id": "acme/wiki", "sha": COMMITS[branch]}).encode())
        if action in ("tree", "paths-info") and not name:
            entries = [
                {"type": "file", "path": path, "size": len(content), "oid": oids[path]}
                for path, content in files.items()
            ]
            return self.reply(json.dumps(entries).encode())
        if name in files:
            return self.reply(files[name], 200, headers | {"ETag": f'"{oids[name]}"'})
        return self.reply(b"", 404, headers | {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_POST = do_GET  # noqa: N815

    def reply(self, body, status=200, headers=()):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class MockHub:
    def __init__(self, home):
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.requests, self.server.answers = 0, math.inf
        self.home = home

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    def throttle_after(self, requests):
        self.server.requests, self.server.answers = 0, requests

    def run(self, code, **variables):
        """Run code in a new process, because the Hub's client reads its address on import."""
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server.server_port}",
            "HF_HOME": str(self.home / "hub-home"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_DATASETS_CACHE": str(self.home / "datasets"),
            **variables,
        }
        # The dataset viewer lives on another host name, which the mock cannot answer for.
        setup = "import datasets; datasets.config.USE_PARQUET_EXPORT = False\n"
        command = [sys.executable, "-c", setup + textwrap.dedent(code)]
        done = subprocess.run(
            command, env=environment, cwd=self.home, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout
