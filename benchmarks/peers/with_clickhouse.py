"""Embedded ClickHouse: one load, a dictionary for each column, and one query to Parquet."""

import sys

from chdb.session import Session

COUNTS, TOKENS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]


def main(source: str, out: str) -> None:
    database = Session(f"{out}/database")

    def row(query: str) -> list[int]:
        return [int(value) for value in str(database.query(query, "CSV")).split(",")]

    fields = ", ".join(
        ["label Int8", *(f"{c} Nullable(Int32)" for c in COUNTS), *(f"{c} String" for c in TOKENS)]
    )
    database.query(
        "CREATE TABLE log ENGINE = Memory SETTINGS compress = 1 AS "
        f"SELECT rowNumberInAllBlocks() AS place, * FROM file('{source}', TabSeparatedRaw, "
        f"'{fields}') SETTINGS input_format_tsv_empty_as_default = 1, max_threads = 1"
    )
    bounds = row(f"SELECT {', '.join(f'min({c}), max({c})' for c in COUNTS)} FROM log")
    columns, offset = ["label"], 0
    for name, low, high in zip(COUNTS, bounds[::2], bounds[1::2], strict=True):
        nudged = f"(ifNull({name}, 0) + (1e-8 + 1e-5 * abs(ifNull({name}, 0))))"
        bucket = f"toInt32(({nudged} - ({low})) * {1000 / (high - low)!r})"
        columns.append(f"toInt32(least(greatest({bucket}, 0), 1000) + {offset}) AS {name}_id")
        offset += 1001
    for name in TOKENS:
        database.query(
            f"CREATE TABLE ids_{name} (token String, id UInt32) ENGINE = Join(ANY, LEFT, token)"
        )
        database.query(
            f"INSERT INTO ids_{name} SELECT token, row_number() OVER (ORDER BY first) FROM "
            f"(SELECT {name} AS token, min(place) AS first FROM log WHERE {name} != '' GROUP BY 1)"
        )
        [size] = row(f"SELECT count() FROM ids_{name}")
        code = f"if({name} = '', {size}, joinGet(ids_{name}, 'id', {name}) - 1)"
        columns.append(f"toInt32({code} + {offset}) AS {name}_id")
        offset += size + 2
    # Sorting 40 columns back into order would cost more than all the rest, so rows are in any.
    database.query(
        f"INSERT INTO FUNCTION file('{out}/train.parquet', Parquet) "
        f"SELECT {', '.join(columns)} FROM log "
        "SETTINGS output_format_parquet_compression_method = 'snappy'"
    )
    database.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
