"""The recipe of `benchmarks.events` as window functions over one table."""

import sys

import duckdb

FIRST_SEEN = """
CREATE TABLE {column}_ids AS
SELECT "{column}", row_number() OVER (ORDER BY first_row)::INTEGER - 1 AS id
FROM (SELECT "{column}", min(rowid) AS first_row FROM log GROUP BY ALL)
"""
# A row must not see the rows of its own second, so its history ends `in_second` rows back.
FEATURES = """
WITH encoded AS (
    SELECT log.rowid AS place, time, click, user_ids.id AS "user", item_ids.id AS item
    FROM log JOIN user_ids USING ("user") JOIN item_ids USING (item)
), counted AS (
    SELECT *, row_number() OVER in_order - rank() OVER by_time + 1 AS in_second
    FROM encoded
    WINDOW in_order AS (PARTITION BY "user" ORDER BY time, place),
        by_time AS (PARTITION BY "user" ORDER BY time)
)
SELECT click, "user", item,
    list(item) OVER last_rows AS history,
    count(*) OVER last_week AS rows_7d,
    ifnull(avg(click) OVER last_day, 0)::FLOAT AS rate_1d
FROM counted
WINDOW last_rows AS (
        PARTITION BY "user" ORDER BY time, place
        ROWS BETWEEN in_second + 19 PRECEDING AND in_second PRECEDING
    ),
    last_week AS (PARTITION BY "user" ORDER BY time RANGE BETWEEN 604800 PRECEDING AND 1 PRECEDING),
    last_day AS (PARTITION BY item ORDER BY time RANGE BETWEEN 86400 PRECEDING AND 1 PRECEDING)
ORDER BY place
"""


def main(folder: str, out: str) -> None:
    database = duckdb.connect()
    database.execute(
        'CREATE TABLE log AS SELECT "user", item, time, click FROM read_csv(?)', [f"{folder}/*.csv"]
    )
    for column in ("user", "item"):
        database.execute(FIRST_SEEN.format(column=column))
    database.execute(f"COPY ({FEATURES}) TO ? (FORMAT parquet)", [out])


if __name__ == "__main__":
    main(*sys.argv[1:])
