"""Which feature each input of a user's ONNX model takes, in an export and in the server."""

from collections.abc import Collection

from shardmill.errors import BadInput, nearest_name

# After a feature's name: the tensor with the length of each of its lists.
LENGTHS = ".lengths"


def feature_of(uri: str, name: str, features: Collection[str]) -> str:
    """The feature or pack whose values or lengths an input of the model at `uri` takes."""
    if (feature := name if name in features else name.removesuffix(LENGTHS)) not in features:
        raise no_such_feature(uri, name, features)
    return feature


def no_such_feature(uri: str, name: str, features: Collection[str]) -> BadInput:
    """The refusal of an input that the dataset cannot give."""
    return BadInput(
        f"{uri} has an input {name!r}, and the dataset has no such feature. "
        f"Name each input as its feature or pack. {nearest_name(name, features)}"
    )
