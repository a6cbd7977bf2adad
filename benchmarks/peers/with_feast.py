"""Feast on a Redis that it has been given the values in: `FOLDER REDIS_PORT`.

It looks up what was computed before. The folder has those values, and the requests to time.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, PushSource, ValueType
from feast.types import Array, Float32, Int64

SETTINGS = """
project: clicks
provider: local
registry: {{path: registry.db, cache_ttl_seconds: 0}}
online_store: {{type: redis, connection_string: "127.0.0.1:{port},db=1"}}
entity_key_serialization_version: 3
"""
FIELDS = {
    "user": Field(name="history", dtype=Array(Int64)),
    "item": Field(name="rate", dtype=Float32),
}


def main(folder: str, port: str) -> None:
    Path(folder, "feature_store.yaml").write_text(SETTINGS.format(port=port))
    store = FeatureStore(folder)
    for key, field in FIELDS.items():
        path, entity = f"{folder}/{key}.parquet", Entity(name=key, value_type=ValueType.STRING)
        stored = FileSource(path=path, timestamp_field="time")
        source = PushSource(name=f"{key}_events", batch_source=stored)
        store.apply(
            [entity, FeatureView(name=key, entities=[entity], schema=[field], source=source)]
        )
        store.write_to_online_store(key, pd.read_parquet(path))
    found = {}
    for size, requests in json.loads(Path(folder, "requests.json").read_text()).items():
        found[size] = times = []
        for user, items in requests:
            began = time.perf_counter()
            entities = {"user": [user] * len(items), "item": items}
            answer = store.get_online_features(["user:history", "item:rate"], entities).to_dict()
            times.append((time.perf_counter() - began) * 1000)
            assert None not in answer["rate"]
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
