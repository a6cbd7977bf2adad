"""Input past a stated limit is refused before it can take the memory that it asks for."""

import gzip
import struct
import subprocess
import sys

import pytest

from shardmill.core.table import MAX_COLUMNS

# Far less than any of these files would need if it were taken at its word.
MEMORY_CAP = 1 << 30
CAPPED = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_CAP}, {MEMORY_CAP}))
from shardmill.cli.main import run
sys.exit(run(sys.argv[1:]))
"""
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TEXT = b"\x19org.apache.hadoop.io.Text"
HUGE_RECORD = (
    b"SEQ\x06" + TEXT * 2 + bytes(6) + b"s" * 16 + struct.pack(">ii", 2**31 - 1, 4) + bytes(99)
)
ENDLESS_LINE = gzip.compress(b"x" * (1 << 22)) * 1000


@pytest.mark.parametrize(
    ("command", "content", "message"),
    [
        ("recipe init", ENDLESS_LINE, "limit of 16 MiB"),
        ("recipe init", gzip.compress(b"a,b\n" + b"1,2\n" * 30_000) + ENDLESS_LINE, "line 30002"),
        ("recipe init", b"1," * 500 * MAX_COLUMNS + b"\n", "the limit is 10,000"),
        ("serve", ALIASES.encode(), "200,000 values, aliases included"),
        ("serve", b"[" * 100_000, "limit of 32 levels"),
        ("serve", b"#" * (2 << 20), "limit of 1 MiB"),
        ("inspect", HUGE_RECORD, "limit"),
    ],
    ids=["first line", "later line", "columns", "aliases", "nesting", "size", "record"],
)
def test_a_refusal_comes_within_a_memory_cap(tmp_path, command, content, message):
    (tmp_path / "file").write_bytes(content)

    arguments = [sys.executable, "-c", CAPPED, *command.split(), tmp_path / "file"]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=120, check=False)

    assert message in done.stderr + done.stdout
    assert "Traceback" not in done.stderr
    assert done.returncode
