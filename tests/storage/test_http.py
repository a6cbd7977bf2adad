"""Files behind a plain web server, which has no ETags and sends no ranges."""

import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shardmill import BadInput
from shardmill.storage import store


@pytest.fixture
def url(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n3,4\n")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/rows.csv"
        server.shutdown()


def test_a_whole_file_is_not_taken_for_the_range_that_was_asked_for(url):
    with pytest.raises(BadInput, match="does not send parts of a file"):
        store.read_into(url, 4, memoryview(bytearray(4)))


def test_an_edit_that_keeps_the_size_is_noticed_within_a_run(url, tmp_path):
    before = store.stat(url)
    store.require_unchanged(before)

    (tmp_path / "rows.csv").write_text("a,b\n5,6\n7,8\n")
    os.utime(tmp_path / "rows.csv", (10**9, 10**9))

    with pytest.raises(BadInput, match="changed while it was read"):
        store.require_unchanged(before)


def test_a_glob_goes_by_the_index_page(url, tmp_path):
    (tmp_path / ".rows.csv").touch()

    assert store.matches(url.replace("rows", "*")) == [url]
