"""A stand-in on loopback for a web server and for S3, with switches for how each can misbehave."""

import gzip
import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

ERROR_CODES = {403: "AccessDenied", 404: "NoSuchKey", 416: "InvalidRange", 501: "NotImplemented"}


class StorageServer(ThreadingHTTPServer):
    """`objects` holds content by `bucket/key`, which is also the path of its web address."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects = {}
        self.requests = []
        # Called with each request. It may give a status to answer with.
        self.intercept = lambda request: None
        self.may_list = self.has_etags = self.has_conditions = True
        self.copies_change_etags = False
        self.last_modified = None
        self.copies = set()
        self.s3_options = {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": self.url,
            "client_kwargs": {"region_name": "us-east-1"},
            "config_kwargs": {
                "retries": {"total_max_attempts": 1},
                "request_checksum_calculation": "when_required",
            },
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def etag(self, key):
        salt = b"copy" if self.copies_change_etags and key in self.copies else b""
        return f'"{hashlib.md5(self.objects[key] + salt).hexdigest()}"'

    def handle_error(self, request, client_address):
        """A client may hang up once it has the headers."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path, _, self.query = self.path.partition("?")
        self.key = unquote(path).lstrip("/")
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.key))
        if status := self.server.intercept(self):
            self.refuse(status)
        elif "list-type" in self.query:
            self.list()
        else:
            {"PUT": self.put, "DELETE": self.delete}.get(self.command, self.get)()

    do_HEAD = do_PUT = do_DELETE = do_GET  # noqa: N815

    def get(self):
        server = self.server
        if (content := server.objects.get(self.key)) is None:
            return self.refuse(404 if server.may_list else 403)
        headers = {"ETag": server.etag(self.key)} if server.has_etags else {}
        if server.last_modified:
            headers["Last-Modified"] = server.last_modified
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            content, headers["Content-Encoding"] = gzip.compress(content), "gzip"
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return self.reply(200, content, headers)
        first, last = int(wanted[1]), min(int(wanted[2]), len(content) - 1)
        if first > last:
            return self.refuse(416)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        return self.reply(206, content[first : last + 1], headers)

    def put(self):
        server, key = self.server, self.key
        absent, version = self.headers["If-None-Match"], self.headers["If-Match"]
        if (absent or version) and not server.has_conditions:
            return self.refuse(501)
        current = server.etag(key) if key in server.objects else None
        if (absent and current) or (version and version != current):
            return self.refuse(412)
        if source := self.headers["x-amz-copy-source"]:
            server.objects[key] = server.objects[unquote(source).lstrip("/")]
            server.copies.add(key)
            return self.reply(200, b"<CopyObjectResult></CopyObjectResult>")
        server.objects[key] = self.body
        return self.reply(200)

    def delete(self):
        self.server.objects.pop(self.key, None)
        self.reply(204)

    def list(self):
        if not self.server.may_list:
            return self.refuse(403)
        query, entries = dict(parse_qsl(self.query)), set()
        prefix = query.get("prefix", "")
        for path, content in list(self.server.objects.items()):
            bucket, _, key = path.partition("/")
            if bucket != self.key.rstrip("/") or not key.startswith(prefix):
                continue
            folder, is_deeper, _ = key.removeprefix(prefix).partition("/")
            if is_deeper and query.get("delimiter"):
                name = escape(f"{prefix}{folder}/")
                entries.add(f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>")
            else:
                size = len(content)
                entries.add(f"<Contents><Key>{escape(key)}</Key><Size>{size}</Size></Contents>")
        return self.reply(200, f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode())

    def refuse(self, status):
        code = ERROR_CODES.get(status, status)
        self.reply(status, f"<Error><Code>{code}</Code><Message>No</Message></Error>".encode())

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
