"""The files that some trainers want beside the shards."""

import json
from typing import Any

from shardmill.engine.recipe.state import Fitted
from shardmill.engine.schema import Schema


def sidecars(fitted: Fitted, schema: Schema) -> dict[str, bytes]:
    """The files that the recipe asks for, by name."""
    if fitted.recipe.output.sidecar == "fuxictr":
        return {"feature_map.json": _feature_map(fitted, schema).encode()}
    if fitted.recipe.output.sidecar == "merlin":
        return {"schema.pbtxt": _merlin_schema(fitted, schema).encode()}
    return {}


def _feature_map(fitted: Fitted, schema: Schema) -> str:
    label = fitted.recipe.label_name
    outputs = {output.name: output for output in fitted.plan.outputs}
    features: dict[str, dict[str, Any]] = {}
    for feature in schema:
        name = feature["name"]
        if name == label:
            continue
        spec = features.setdefault(name, {"source": "", "type": "numeric"})
        if (slot := fitted.slots.get(name)) and (ids := fitted.ids_of(outputs[name].node)):
            spec["type"] = "sequence" if feature["shape"] else "categorical"
            known = {"padding_idx": slot.padding, "oov_idx": ids.unseen, "vocab_size": slot.size}
            known["max_len"] = feature["shape"][0] if feature["shape"] else None
            spec |= {key: value for key, value in known.items() if value is not None}
    document = {
        "dataset_id": fitted.recipe.name,
        "num_fields": len(features),
        "total_features": sum(spec.get("vocab_size", 1) for spec in features.values()),
        "input_length": sum(spec.get("max_len", 1) for spec in features.values()),
        "labels": [label] if label else [],
        "features": [{name: spec} for name, spec in features.items()],
    }
    return json.dumps(document, indent=2) + "\n"


def _merlin_schema(fitted: Fitted, schema: Schema) -> str:
    """TensorFlow Metadata's schema in text form, with Merlin's tags."""
    lines = []
    for feature in schema:
        name = json.dumps(feature["name"], ensure_ascii=False)
        kind = {"int": "INT", "flo": "FLOAT"}.get(feature["type"][:3], "BYTES")
        lines += ["feature {", f"  name: {name}", f"  type: {kind}"]
        tag = "target" if feature["name"] == fitted.recipe.label_name else "continuous"
        if slot := fitted.slots.get(feature["name"]):
            last, tag = slot.offset + slot.size - 1, "categorical"
            lines.append(f"  int_domain {{ name: {name} max: {last} is_categorical: true }}")
        lines += [f'  annotation {{ tag: "{tag}" }}', "}"]
    return "\n".join(lines) + "\n"
