"""Digests of settings, for cache keys."""

import json
from enum import Enum
from typing import Any

import xxhash
from pydantic import BaseModel

from shardmill.core.manifest import StoredFile


def digest(value: object) -> str:
    """A digest of JSON values, models, and objects with a `cache_identity`, nested in any way."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, default=_identity).encode())


def _identity(value: Any) -> object:
    if hasattr(value, "cache_identity"):
        return value.cache_identity
    if isinstance(value, StoredFile):  # the same file, whether staged or published
        return value.name, value.checksum
    if isinstance(value, BaseModel):
        return type(value).__module__, type(value).__name__, value.__dict__
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, type):
        return value.__module__, value.__qualname__
    raise TypeError(f"{type(value).__name__} cannot be part of a cache key")
