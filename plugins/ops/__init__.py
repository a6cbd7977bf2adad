"""The built-in ops by name, as entry points would give them. Listing them loads none."""

OPS = {
    "bucketize": f"{__name__}.bucketize:Bucketize",
    "categorify": f"{__name__}.categorify:Categorify",
    "clip": f"{__name__}.arithmetic:Clip",
    "count_encode": f"{__name__}.count_encode:CountEncode",
    "date_part": f"{__name__}.date_part:DatePart",
    "extract": f"{__name__}.text:Extract",
    "fill": f"{__name__}.fill:Fill",
    "hash": f"{__name__}.hash:Hash",
    "log": f"{__name__}.arithmetic:Log",
    "log_square": f"{__name__}.arithmetic:LogSquare",
    "lower": f"{__name__}.text:Lower",
    "min_max": f"{__name__}.normalize:MinMax",
    "normalize_text": f"{__name__}.text:NormalizeText",
    "split": f"{__name__}.text:SplitText",
    "standardize": f"{__name__}.normalize:Standardize",
    "subtract_min": f"{__name__}.normalize:SubtractMin",
    "target_encode": f"{__name__}.target_encode:TargetEncode",
    "text": f"{__name__}.text:KeepText",
    "whole_number": f"{__name__}.text:WholeNumber",
}
