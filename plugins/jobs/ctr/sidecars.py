"""The files that some trainers want beside the shards."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.plan.plan import OutputFeature
from shardmill.tables.schema import Schema

Warn = Callable[[str], None]


class _Written(NamedTuple):
    """A feature of the shards, with the recipe's outputs in it: several for a pack."""

    name: str
    type: str
    shape: list[int | None]
    outputs: list[OutputFeature]
    is_label: bool
    is_weight: bool
    has_ids: bool

    @property
    def is_text(self) -> bool:
        return self.type in ("string", "binary")


def sidecars(fitted: Fitted, schema: Schema, folder_name: str, warn: Warn) -> dict[str, bytes]:
    """The files that the recipe asks for, by name."""
    if fitted.recipe.output.sidecar == "fuxictr":
        feature_map = _feature_map(fitted, _written(fitted, schema), folder_name, warn)
        return {"feature_map.json": json.dumps(feature_map, indent=2).encode() + b"\n"}
    if fitted.recipe.output.sidecar == "merlin":
        entries = (_merlin_entry(fitted, feature) for feature in _written(fitted, schema))
        return {"schema.pbtxt": "".join(entries).encode()}
    return {}


def require_readable_padding(fitted: Fitted) -> None:
    """Refuse sequences in which the sidecar's trainer would take the padding for items."""
    for output in fitted.plan.outputs if fitted.recipe.output.sidecar == "fuxictr" else ():
        if not output.feature.pack and (padding := _padding_id(fitted, output)):
            raise BadInput(
                f"{output.name} would be padded with the id {padding}, and FuxiCTR masks only 0. "
                "Give it `categorify` with `padding` first in its `layout`, leave out "
                "`shared_ids`, and run without append. Or leave out `sidecar`."
            )


def _padding_id(fitted: Fitted, output: OutputFeature) -> int | None:
    slot = fitted.slots.get(output.name)
    return slot.placed_id(slot.padding or 0) if slot and output.feature.pad_to else None


def _written(fitted: Fitted, schema: Schema) -> list[_Written]:
    recipe, outputs = fitted.recipe, dict[str, list[OutputFeature]]()
    for output in fitted.plan.outputs:
        outputs.setdefault(output.feature.pack or output.name, []).append(output)
    weight = recipe.downsample.weight if recipe.downsample else None
    labels = {label.output_name for label in recipe.labels}
    return [
        _Written(
            name := feature["name"],
            feature["type"],
            feature["shape"],
            outputs.get(name, []),
            # `negatives` adds a label to a recipe that has none.
            is_label=name in labels or (name not in outputs and name != weight),
            is_weight=name == weight,
            has_ids=any(output.name in fitted.slots for output in outputs.get(name, [])),
        )
        for feature in schema
    ]


def _feature_map(
    fitted: Fitted, features: list[_Written], folder_name: str, warn: Warn
) -> dict[str, Any]:
    """FuxiCTR lays the features side by side, and finds each, and the labels, by their widths."""
    labels, specs = [], dict[str, dict[str, Any]]()
    # The features of each embedding table. The first one owns it.
    tables: dict[str, list[str]] = {}
    for feature in features:
        if reason := _unfit_for_fuxictr(fitted, feature):
            warn(f"feature_map.json leaves out {feature.name}, since FuxiCTR takes no {reason}.")
        elif feature.is_label:
            labels.append(feature.name)
        elif feature.has_ids:
            specs[feature.name] = _ids_spec(fitted, feature)
            tables.setdefault(_table_of(fitted, feature.outputs[0]), []).append(feature.name)
        elif feature.shape:
            specs[feature.name] = {"type": "embedding", "pretrain_dim": feature.shape[0]}
        else:
            # As a feature, the weight would give away the label.
            specs[feature.name] = {"type": "meta" if feature.is_weight else "numeric"}
    for owner, *others in tables.values():
        specs[owner]["vocab_size"] = max(fitted.slots[name].end for name in (owner, *others))
        for name in others:
            specs[name] |= {"vocab_size": specs[owner]["vocab_size"], "share_embedding": owner}
    fields = [spec for spec in specs.values() if spec["type"] != "meta"]
    return {
        # FuxiCTR looks for this file in the folder of this name, and refuses any other.
        "dataset_id": folder_name,
        "num_fields": len(fields),
        "total_features": sum(specs[owner]["vocab_size"] for owner, *_ in tables.values())
        + sum(spec["type"] == "numeric" for spec in fields),
        "input_length": sum(s.get("max_len", s.get("pretrain_dim", 1)) for s in specs.values()),
        "labels": labels,
        "features": [{name: {"source": ""} | spec} for name, spec in specs.items()],
    }


def _unfit_for_fuxictr(fitted: Fitted, feature: _Written) -> str | None:
    if feature.is_text:
        return "text. To train on it, use `categorify` or `hash`"
    if feature.is_label and feature.shape:
        return "list of labels"
    if None in feature.shape:
        return "list of varying length. To train on it, give `pad_to`"
    if feature.has_ids and feature.outputs[0].feature.pack:
        return "pack of ids. To train on them, remove `pack`"
    # A run refuses these, but `forget` and `rollback` must work on a dataset that has them.
    if feature.has_ids and _padding_id(fitted, feature.outputs[0]):
        return "padding but 0"
    return None


def _ids_spec(fitted: Fitted, feature: _Written) -> dict[str, Any]:
    slot, ids = fitted.slots[feature.name], fitted.ids_of(feature.outputs[0].node)
    own = {"padding_idx": slot.padding, "oov_idx": ids.unseen if ids else None}
    spec = {key: slot.placed_id(value) for key, value in own.items() if value is not None}
    if spec.get("padding_idx"):
        # Given any other, FuxiCTR would fill its embedding and then never train it.
        del spec["padding_idx"]
    if feature.shape:
        return {"type": "sequence", **spec, "max_len": feature.shape[0]}
    return {"type": "categorical", **spec}


def _table_of(fitted: Fitted, output: OutputFeature) -> str:
    """A key that is equal for features in which an id means the same thing."""
    if fitted.recipe.output.shared_ids:
        return ""
    return output.node.item.step or output.node.item.cache_identity


def _merlin_entry(fitted: Fitted, feature: _Written) -> str:
    """A feature of TensorFlow Metadata's schema in text form, with Merlin's annotations."""
    name = json.dumps(feature.name, ensure_ascii=False)
    kind = "BYTES" if feature.is_text else "FLOAT" if "float" in feature.type else "INT"
    lines = [f"name: {name}", f"type: {kind}"]
    tags, facts = [], dict[str, str]()
    if feature.is_label:
        tags.append("target")
    elif feature.has_ids:
        last = max(slot.end for o in feature.outputs if (slot := fitted.slots.get(o.name))) - 1
        lines.append(f"int_domain {{ name: {name} max: {last} is_categorical: true }}")
        tags.append("categorical")
    elif not feature.is_text and not feature.is_weight:
        tags.append("continuous")
    if not feature.is_text:
        # Without it, Merlin takes every number for one of 64 bits.
        facts["dtype_item_size"] = f"number_value: {feature.type[-2:]}"
    if feature.shape:
        [length] = feature.shape
        least, most = length or 0, length or _longest(feature)
        lines.append(f"value_count {{ min: {least}{f' max: {most}' if most else ''} }}")
        tags.append("list")
        # Merlin sees no list in a count that has no bounds.
        facts["is_list"] = "bool_value: true"
        facts["is_ragged"] = f"bool_value: {json.dumps(length is None)}"
    lines += ["annotation {", *(f'  tag: "{tag}"' for tag in tags)]
    if facts:
        lines.append("  extra_metadata { [type.googleapis.com/google.protobuf.Struct] {")
        lines += [
            f'    fields {{ key: "{key}" value {{ {fact} }} }}' for key, fact in facts.items()
        ]
        lines.append("  } }")
    return "feature {\n" + "".join(f"  {line}\n" for line in [*lines, "}"]) + "}\n"


def _longest(feature: _Written) -> int | None:
    """The most items in a list of varying length, if the recipe bounds them."""
    [output, *others] = feature.outputs
    if others or output.node.item.type.shape:
        return None
    return getattr(output.node.look_back, "last", None)
