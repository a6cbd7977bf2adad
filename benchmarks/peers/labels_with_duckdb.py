"""Labels and windows from a log of orders: `IMPRESSIONS ORDERS OUT.parquet`.

A window's value changes only when an order enters or leaves it. Listing those changes first leaves
one ASOF join for each window, which is faster than a RANGE frame over both logs.
"""

import sys

import duckdb

DAY = 86_400


def changes(key: str, value: str, span: int) -> str:
    """A query for what a window holds from each time on."""
    return f"""
        SELECT {key}, time, sum(sum(step)) OVER (PARTITION BY {key} ORDER BY time) AS total
        FROM (
            SELECT {key}, time + 1 AS time, {value} AS step FROM orders
            UNION ALL SELECT {key}, time + {span} + 1, -{value} FROM orders
        ) GROUP BY {key}, time
    """


def main(impressions: str, orders: str, out: str) -> None:
    database = duckdb.connect()
    database.execute(
        "CREATE TABLE log AS SELECT user, item, time FROM read_csv(?)", [f"{impressions}/*.csv"]
    )
    database.execute("CREATE TABLE orders AS FROM read_csv(?)", [f"{orders}/*.csv"])
    database.sql(f"""
        WITH shown AS (
            SELECT user, item, time, max(log.rowid) AS row
            FROM log SEMI JOIN orders USING (user, item) GROUP BY ALL
        ), credited AS (
            SELECT DISTINCT row FROM orders ASOF JOIN shown USING (user, item, time)
            WHERE orders.time - shown.time <= {7 * DAY}
        )
        SELECT credited.row IS NOT NULL AS bought, user, item,
            coalesce(spent.total, 0)::DOUBLE AS spent_30d, coalesce(sold.total, 0)::INT AS sold_1d
        FROM (SELECT rowid AS row, * FROM log) log
        LEFT JOIN credited USING (row)
        ASOF LEFT JOIN ({changes("user", "cents", 30 * DAY)}) spent USING (user, time)
        ASOF LEFT JOIN ({changes("item", "1", DAY)}) sold USING (item, time)
        ORDER BY log.row
    """).write_parquet(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
