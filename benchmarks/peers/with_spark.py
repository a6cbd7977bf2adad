"""Spark on every core: one aggregate for all columns' tokens, and a broadcast join for each."""

import os
import sys

from pyspark.sql import SparkSession, Window, functions

COUNTS, TOKENS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]


def main(source: str, out: str) -> None:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    settings = {
        "spark.driver.memory": f"{memory * 2 // 3 >> 20}m",
        "spark.driver.maxResultSize": "0",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
        "spark.local.dir": f"{out}/spill",
        "spark.sql.broadcastTimeout": "3600",
        "spark.sql.shuffle.partitions": str(4 * (os.cpu_count() or 1)),
        "spark.ui.enabled": "false",
    }
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    fields = [*(f"{c} INT" for c in ["label", *COUNTS]), *(f"{c} STRING" for c in TOKENS)]
    log = spark.read.csv(source, ", ".join(fields), sep="\t", quote="").cache()
    bounds = log.selectExpr(*(f"{end}({c})" for c in COUNTS for end in ("min", "max"))).first()
    first_seen = (
        log.select(functions.monotonically_increasing_id().alias("place"), *TOKENS)
        .select("place", functions.posexplode(functions.array(*TOKENS)).alias("column", "token"))
        .dropna()
        .groupBy("column", "token")
        .agg(functions.min("place").alias("first"))
    )
    number = functions.row_number().over(Window.partitionBy("column").orderBy("first")) - 1
    ids = first_seen.select("column", "token", number.alias("id")).cache()
    sizes = dict(ids.groupBy("column").count().collect())
    columns, offset = ["label"], 0
    for name, low, high in zip(COUNTS, bounds[::2], bounds[1::2], strict=True):
        nudged = f"(nvl({name}, 0) + (1e-8 + 1e-5 * abs(nvl({name}, 0))))"
        bucket = f"int(({nudged} - ({low})) * {1000 / (high - low)!r}d)"
        columns.append(f"least(greatest({bucket}, 0), 1000) + {offset} AS {name}")
        offset += 1001
    for place, name in enumerate(TOKENS):
        own = ids.where(f"column = {place}").selectExpr(f"token AS {name}", f"id AS {name}_id")
        log = log.join(functions.broadcast(own), name, "left")
        columns.append(f"nvl({name}_id, {sizes[place]}) + {offset} AS {name}")
        offset += sizes[place] + 2
    log.selectExpr(*columns).write.parquet(f"{out}/train")
    spark.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
