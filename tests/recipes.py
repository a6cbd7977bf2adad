"""Features that use every built-in op, on the columns n, t, u, hex and when."""


def _feature(name, column, *ops, **more):
    return {"columns": column, "names": name, "ops": list(ops), **more}


EVERY_OP = [
    _feature("scaled", "n", {"clip": {"min": -1}}, "standardize", {"fill": 9}, pack="floats"),
    _feature("logged", "n", "log", "min_max", pack="floats"),
    _feature("shifted", "n", "subtract_min"),
    _feature("squared", "n", "log_square", {"categorify": {"order": "frequency"}}),
    _feature("uniform", "n", {"bucketize": 7}),
    _feature("ranked", "n", "standardize", {"bucketize": {"quantiles": 4}}),
    _feature("edged", "n", {"bucketize": {"edges": [0, 5], "missing_as": 1}}),
    _feature("kept", "t", "text"),
    _feature("common", "t", {"categorify": {"min_count": 2, "max_size": 6, "unseen_buckets": 2}}),
    _feature("hashed", "t", {"fill": "a rather long filler"}, {"hash": 11}),
    _feature("counted", "t", "count_encode"),
    _feature("target", "t", "target_encode"),
    _feature("own", "t", {"categorify": {"shared": "letters"}}),
    _feature("items", "u", {"split": "|"}, {"categorify": {"shared": "letters"}}),
    _feature("recent", "u", {"split": "|"}, {"hash": 5}, pad_to=2, keep="last"),
    _feature("modulo", "hex", {"hash": {"method": "hex", "buckets": 1000}}),
    _feature("month", "when", {"date_part": {"part": "month", "format": "unix"}}, "categorify"),
    _feature("lowered", "hex", "lower", {"extract": "[a-f]+"}, "whole_number", {"hash": 7}),
    {"cross": ["t", "uniform"], "ops": ["categorify"]},
]
# What Keras refuses.
NOT_IN_KERAS = [_feature("normal", "t", "normalize_text")]
