"""One load into a table, an ENUM per column in first-seen order, and one COPY to Parquet."""

import sys

import duckdb

COUNTS, TOKENS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]


def main(source: str, out: str) -> None:
    database = duckdb.connect(config={"temp_directory": f"{out}/spill"})
    types = dict.fromkeys(["label", *COUNTS], "INTEGER") | dict.fromkeys(TOKENS, "VARCHAR")
    database.execute(
        "CREATE TABLE log AS FROM read_csv(?, delim='\t', header=false, quote='', columns=?)",
        [source, types],
    )
    columns, offset = ["label::BIGINT AS label"], 0
    for name in COUNTS:
        [(low, high)] = database.sql(f"SELECT min({name}), max({name}) FROM log").fetchall()
        nudged = f"(coalesce({name}, 0) + (1e-8 + 1e-5 * abs(coalesce({name}, 0))))"
        bucket = f"floor(({nudged} - ({low})) / {(high - low) / 1000!r}::DOUBLE)"
        columns.append(f"least(greatest({bucket}, 0), 1000)::BIGINT + {offset} AS {name}")
        offset += 1001
    for name in TOKENS:
        first_seen = f"FROM log WHERE {name} IS NOT NULL GROUP BY {name} ORDER BY min(rowid)"
        database.execute(f"CREATE TYPE tokens_{name} AS ENUM (SELECT {name} {first_seen})")
        [(size,)] = database.sql(f"SELECT len(enum_range(NULL::tokens_{name}))").fetchall()
        code = f"coalesce(enum_code({name}::tokens_{name})::BIGINT, {size})"
        columns.append(f"{code} + {offset} AS {name}")
        offset += size + 2
    database.sql(f"SELECT {', '.join(columns)} FROM log").write_parquet(f"{out}/train.parquet")


if __name__ == "__main__":
    main(*sys.argv[1:])
