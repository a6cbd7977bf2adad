import json
from pathlib import Path

import pyarrow as pa

from shardmill.sources import BadInput, Source, stat


class ShelfSource(Source):
    """shelf:///PATH is a JSON file that lists each edition's parts: a file's path, or columns."""

    takes = ("snapshot",)

    def detects(self, location):
        return location.startswith("shelf://")

    def files(self, location):
        editions = json.loads(Path(location.removeprefix("shelf://")).read_text())
        edition = self.selection.snapshot or max(editions)
        if edition not in editions:
            raise BadInput(f"{location} has no edition {edition}.")
        self.note(f"Read edition {edition}.")
        return [
            stat(part)
            if isinstance(part, str)
            else self.save(f"{location}/part{at}", lambda part=part: pa.table(part), edition)
            for at, part in enumerate(editions[edition])
        ]
