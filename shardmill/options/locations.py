"""Paths and URLs as options."""

import os
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from shardmill.storage import store

DEMO = re.compile(r"demo:([1-9][0-9]{0,8})")
# The validation context of a deployment's run, which has no working folder to rely on.
DEPLOYED = {"deployed": True}


def anchored(location: str, info: ValidationInfo) -> str:
    """An absolute path or a URL."""
    if DEMO.fullmatch(location):
        return location
    if not location.strip() or "\0" in location:
        raise ValueError("give a path or a URL")
    if re.search(r"://[^/]*:[^/]*@|^postgres(ql)?://.*(:.*@|[?&]\w*password=)", location):
        raise ValueError("a URL may not hold a password: it would be stored with the run")
    is_relative = store.is_local(location) and not os.path.isabs(os.path.expanduser(location))
    if is_relative and info.context == DEPLOYED:
        raise ValueError(
            f"{location!r} is a relative path, and a deployment may run in a temporary folder. "
            "Give an absolute path, one that starts with ~, or a URL"
        )
    return store.absolute(location)


def as_text(given: Any) -> Any:
    return os.fspath(given) if isinstance(given, os.PathLike) else given


def as_list(given: Any) -> Any:
    return [given] if isinstance(given, str | int | float | os.PathLike) else given


Location = Annotated[str, BeforeValidator(as_text), AfterValidator(anchored)]
Locations = Annotated[list[Location], BeforeValidator(as_list)]
