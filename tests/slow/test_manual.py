"""The manual's `console` blocks, which need the reader's own files, servers or installation."""

import os
import shlex
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pytest

import shardmill
from shardmill.plugins.jobs.ctr.demo import write_click_log
from tests.cluster.stack import HOST, free_ports, running_stack
from tests.docs.pages import PAGES, ROOT, blocks_of, follow
from tests.postgres import PASSWORD
from tests.postgres import postgres as postgres

PROGRAMS = Path(sys.executable).parent
SECONDS = 1800
CLICKS = pa.table({"id": [1, 2, 3], "day": ["2024-01-02"] * 3, "click": [1, 0, 1]})


def follow_whole(name, folder, replacements=(), **environment):
    """Follow a page with its `console` blocks, with real addresses in place of its examples."""
    text = (ROOT / "docs" / name).read_text()
    for example, real in dict(replacements).items():
        assert example in text
        text = text.replace(example, real)
    (page := folder / name).write_text(text)
    environment = os.environ | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"} | environment
    return follow(page, folder, ("sh", "console"), environment, SECONDS)


@contextmanager
def own_server(folder):
    """The environment of a reader who has not run shardmill before."""
    home = {"SHARDMILL_HOME": str(folder / "home"), "PREFECT_HOME": str(folder / "prefect")}
    try:
        yield home
    finally:
        stop = [PROGRAMS / "shardmill", "server", "stop"]
        subprocess.run(stop, env=os.environ | home, check=True)


def test_every_page_with_such_blocks_is_followed():
    pages = {page.name for page in PAGES if any(b.language == "console" for b in blocks_of(page))}
    [first] = (block for block in blocks_of(ROOT / "README.md") if block.language == "console")

    assert all(f'"{name}"' in Path(__file__).read_text() for name in pages)
    for line in first.code.splitlines():
        assert line.partition("#")[0].strip() in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_tutorial_from_a_new_installation(tmp_path, source):
    url = f"git+file://localhost{ROOT}"
    if source == "wheel":
        subprocess.run([PROGRAMS / "uv", "build", "--out-dir", tmp_path / "dist", ROOT], check=True)
        url = next(tmp_path.glob("dist/*.whl")).as_uri()
    (folder := tmp_path / "tutorial").mkdir()

    with own_server(tmp_path) as home:
        follow_whole("tutorial.md", folder, SOURCE=url, PYTHONPATH="", **home)

    assert list(folder.glob(".venv/lib/*/site-packages/shardmill/flows/ctr.py"))


def test_inputs(server, postgres, tmp_path):
    from adbc_driver_postgresql.dbapi import connect
    from deltalake import write_deltalake

    with zipfile.ZipFile(tmp_path / "ml-25m.zip", "w") as archive:
        archive.writestr("ratings.csv", "userId,movieId,rating\n1,7,4.5\n2,7,1\n")
        archive.writestr("movies.csv", "movieId,title\n7,Heat\n")
    for _ in range(3):
        write_deltalake(tmp_path / "warehouse/clicks", CLICKS, mode="append")
    with connect(f"{postgres}?password={quote(PASSWORD, safe='')}", autocommit=True) as database:
        database.cursor().adbc_ingest("clicks", CLICKS)
    address = {"postgresql://reader@db.internal/shop": postgres}

    follow_whole("inputs.md", tmp_path, address | {"=secret": f"={shlex.quote(PASSWORD)}"})

    rows = [shardmill.load(tmp_path / out).rows for out in ("ratings", "clicks", "queried")]
    assert rows == [2, 6, 3]


def test_the_pandas_scripts_command(server, tmp_path):
    write_click_log(str(tmp_path), 3)

    follow_whole("migrating.md", tmp_path)

    assert (tmp_path / "shards/fea_map.pkl").exists()


def test_phonemizing_a_book(server, espeak, tmp_path):
    lines = [
        f"Le vieux meunier portait le grain {place} avant le lever du soleil.\n"
        for place in ("au bord de la rivière", "sous le moulin", "vers le marché")
    ]
    (tmp_path / "book.txt").write_text("".join(lines))
    (tmp_path / "train_list.txt").write_text(f"a.wav|{lines[0].strip()}|0\n")

    follow_whole("ood-text.md", tmp_path)

    assert len((tmp_path / "french.txt").read_text().splitlines()) == 2


def test_packing_images(server, tmp_path):
    from PIL import Image

    for shade, name in enumerate(["train/cat", "train/dog", "val/cat"]):
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (4, 4), shade).save(folder / "a.png")

    follow_whole("seqfile.md", tmp_path)

    assert sorted(shardmill.load(tmp_path / "images").splits.values()) == [1, 2]


def test_a_worker(tmp_path):
    with own_server(tmp_path) as home:
        once = {"start --pool shardmill": "start --pool shardmill --run-once"}
        printed = follow_whole("deployments.md", tmp_path, once, **home)

    assert "nightly" in printed
    assert "started!" in printed


def test_a_bucket_and_a_cluster(tmp_path):
    [port] = free_ports(1)
    loopback = f"--host {HOST} --no-dashboard --dashboard-address {HOST}:0"
    replacements = {
        "s3://logs": "s3://raw",
        "--host 10.0.0.5": f"{loopback} --port {port}",
        "10.0.0.5:8786": f"{HOST}:{port}",
        "--nworkers 8": f"--nworkers 1 {loopback}",
    }
    with own_server(tmp_path) as home, running_stack(workers=1) as stack:
        stack.filesystem().put(write_click_log(str(tmp_path), 100), "raw/criteo/train.txt")
        follow_whole("scaling.md", tmp_path, replacements, **home, **stack.storage_environment)
        shards = stack.filesystem().cat("shards/*/train_01.tfrecord")

    assert len(shards) == 2
    assert len(set(shards.values())) == 1


def test_the_trainers(server, tmp_path):
    pytest.importorskip("accelerate")
    pytest.importorskip("lightning")
    loopback = {"torchrun --nproc": f"torchrun --master-addr {HOST} --local-addr {HOST} --nproc"}

    follow_whole("training.md", tmp_path, loopback, GLOO_SOCKET_IFNAME="lo")

    assert list(tmp_path.glob("lightning_logs/*/checkpoints/epoch=2-*"))


def test_a_benchmark(tmp_path):
    assert "rows" in follow_whole("performance.md", tmp_path, PYTHONPATH=str(ROOT))
