"""The report of a wide table with a long name, and what a browser fails to show of a page."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.serverless import run_job

LONG_NAME = "average_number_of_completed_purchases_by_this_customer_in_the_last_month"
# The text that lies outside the window's width, its cell, or its chart.
_HIDDEN = """() => {
    const found = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    const range = document.createRange(), width = document.documentElement.clientWidth;
    while (texts.nextNode()) {
        const text = texts.currentNode, holder = text.parentElement.closest("svg, td, th, body");
        range.selectNodeContents(text);
        const box = range.getBoundingClientRect(), room = holder.getBoundingClientRect();
        if (!box.width || !text.data.trim()) continue;
        if (box.left < room.left - 2 || box.right > Math.min(room.right + 2, width)) {
            found.push(text.data);
        }
    }
    const empty = [...document.querySelectorAll("td.number")].filter(cell => !cell.offsetWidth);
    return [...found, ...empty.map(cell => cell.outerHTML)];
}"""


def hidden_parts(page):
    return page.evaluate(_HIDDEN)


def wide_report(folder, width, rows=2000):
    draw = np.random.default_rng(0)
    signal = draw.normal(size=rows)
    columns = {"click": draw.random(rows) < 1 / (1 + np.exp(2 - signal)), LONG_NAME: signal}
    words = np.array(
        ["Berlin", "東京都千代田区丸の内一丁目", "WWW.EXAMPLE.COM/A/LONG/PATH", "", "x"]
    )
    kinds = [
        lambda: np.floor(np.exp(draw.normal(2, 2, rows) + signal / 2)),
        lambda: words[draw.integers(0, len(words), rows)],
        lambda: np.where(draw.random(rows) < 0.3, np.nan, draw.uniform(1.7e9, 1.8e9, rows)),
        lambda: draw.zipf(1.3, rows).astype(str),
    ]
    columns |= {f"c{at}": kinds[at % 4]() for at in range(width - 2)} | {"again": signal}
    pq.write_table(pa.table(columns), folder / "log.parquet")
    numbers = [name for name, values in columns.items() if values.dtype.kind == "f"]
    tokens = [name for name, values in columns.items() if values.dtype.kind == "U"]
    features = [
        {"columns": numbers, "ops": [{"bucketize": {"quantiles": 16}}]},
        {"columns": tokens, "ops": "categorify"},
    ]
    split = {"fractions": {"train": 0.8, "validation": 0.2}}
    recipe = {"label": "click", "split": split, "features": features}
    run_job(folder / "log.parquet", folder / "shards", recipe=recipe)
    return folder / "shards/report.html"
