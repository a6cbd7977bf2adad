"""Reading another tool's pickle without running its code."""

import io
import pickle
from collections.abc import Mapping
from typing import Any

from shardmill.errors import BadInput
from shardmill.storage import store


def load_restricted(uri: str, allowed: Mapping[tuple[str, str], Any] | None = None) -> Any:
    """Load plain data. A (module, name) in the file resolves through `allowed` or is refused."""
    stand_ins = allowed or {}

    class Restricted(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) not in stand_ins:
                raise BadInput(
                    f"{uri} refers to {module}.{name}, which such a file should not hold. "
                    "It was not loaded, because a pickle can run code."
                )
            return stand_ins[module, name]

    content = store.read_bytes(uri)
    try:
        return Restricted(io.BytesIO(content)).load()
    except BadInput:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise BadInput(f"{uri} is not a readable pickle: {error}. Check the file.") from None
