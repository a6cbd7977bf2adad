"""Follow a page of the manual as a reader would, and compare what it prints with what it shows.

    python tests/docs/pages.py PAGE

docs/contributing.md says what each kind of block means. This file needs only the standard library.
"""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(
    r'^```(?P<language>\w+)(?: title="(?P<file>[^"]+)")?\n(?P<code>.*?)^```\n'
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
END_OF_BLOCK = "-- end of block --"


class Block(NamedTuple):
    language: str
    file: str | None
    code: str
    output: str | None


def blocks_of(page):
    return [Block(**match.groupdict()) for match in FENCE.finditer(page.read_text())]


def steps_of(page, shells=("sh",)):
    """The files and commands in their order, and then the blocks of the page's Python program."""
    blocks = blocks_of(page)
    return (
        [block for block in blocks if block.file or block.language in shells],
        [block for block in blocks if not block.file and block.language == "python"],
    )


def script_of(commands, program):
    lines = ["set -e"]
    for block in commands:
        if block.file:
            path = shlex.quote(block.file)
            lines.append(f'mkdir -p "$(dirname {path})"')
            lines.append(f"printf %s {shlex.quote(block.code)} > {path}")
        else:
            lines.append(block.code)
        lines.append(f"echo {shlex.quote(END_OF_BLOCK)}")
    if program:
        code = "".join(f"{block.code}print({END_OF_BLOCK!r}, flush=True)\n" for block in program)
        lines.append(f"printf %s {shlex.quote(code)} > page.py; python page.py")
    return "\n".join(lines)


def agrees(shown, printed):
    """Whether the output is as shown. `...` is any text, and a fraction any other fraction."""
    parts = (re.split(r"\d+\.\d+", " ".join(part.split())) for part in shown.split("..."))
    pattern = ".*".join(r"\d+\.\d+".join(map(re.escape, part)) for part in parts)
    return bool(re.fullmatch(pattern, " ".join(printed.split())))


def follow(page, folder, shells=("sh",), environment=None, seconds=280):
    """Run a page in a folder, and give what it printed."""
    commands, program = steps_of(page, shells)
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        shell = subprocess.Popen(
            ["bash", "-c", script_of(commands, program)],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=errors,
            start_new_session=True,
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                shell.wait(seconds)
        finally:
            with suppress(ProcessLookupError):  # and whatever it left in the background
                os.killpg(shell.pid, signal.SIGKILL)
        out.seek(0)
        errors.seek(0)
        printed, complaints = out.read(), errors.read()
    assert shell.wait() == 0, f"{page.name} failed.\n{printed}\n{complaints}"
    outputs = printed.split(END_OF_BLOCK)[:-1]
    for block, output in zip([*commands, *program], outputs, strict=True):
        assert block.output is None or agrees(block.output, output), (
            f"{page.name} shows:\n{block.output}\nbut this printed:\n{output}"
        )
    return printed.replace(f"{END_OF_BLOCK}\n", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.stdout.write(follow(args.page.resolve(), Path(scratch)))
    print(f"{args.page.name} does what it shows.")
