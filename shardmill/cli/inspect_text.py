"""`shardmill inspect` for an OOD text file: what StyleTTS2's trainer would make of it."""

from typing import Any

from shardmill.plugins.jobs.ood_text.check import check_file, first_lines


def describe(uri: str, rows: int) -> dict[str, Any]:
    findings = check_file(uri).model_dump(exclude={"symbols"})
    return {"file": uri, "first_lines": first_lines(uri, rows), **findings}
