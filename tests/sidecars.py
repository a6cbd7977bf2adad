"""A small log, and a recipe with every kind of feature that a sidecar must describe."""

ITEM = {"categorify": {"shared": "item", "layout": ["padding", "unseen", "tokens"]}}
EVERY_KIND = {
    "label": ["click", "like"],
    "downsample": {"keep_negatives": 0.9},
    "features": [
        {"columns": "item", "ops": [ITEM]},
        {
            "columns": "item",
            "names": "history",
            "history": {"by": "user", "last": 3},
            "ops": [ITEM],
            "pad_to": 3,
        },
        {"columns": "price"},
        {"columns": ["price", "user"], "names": ["a", "b"], "pack": "vector"},
        {"columns": "tags", "names": "hashed", "ops": [{"split": "|"}, {"hash": 5}], "pad_to": 2},
        {"columns": "title", "ops": ["text"]},
        {"columns": "tags", "ops": [{"split": "|"}, "categorify"]},
        {"columns": "item", "names": "recent", "history": {"by": "user", "last": 4}, "ops": [ITEM]},
        {"columns": ["user", "title"], "names": ["c", "d"], "ops": ["categorify"], "pack": "ids"},
    ],
}
# FuxiCTR takes only 0 for padding, which a hash cannot give.
TAGS = [{"split": "|"}, {"categorify": {"layout": ["padding", "unseen", "tokens"]}}]
FOR_FUXICTR = EVERY_KIND | {
    "features": [
        each | {"names": "two_tags", "ops": TAGS} if each.get("names") == "hashed" else each
        for each in EVERY_KIND["features"]
    ]
}


def write_events(path):
    """200 events of 5 users and 7 items."""
    rows = (
        f"{n % 2},{n % 3 // 2},{n % 5},i{n % 7},{n / 4},{'a|b|c'[: n % 3 * 2 + 1]},title {n % 4}"
        for n in range(200)
    )
    path.write_text("\n".join(["click,like,user,item,price,tags,title", *rows]) + "\n")
    return path
