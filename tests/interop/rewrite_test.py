"""`balefs merge --rewrite` on what Spark writes: Spark and pyarrow must read the same rows."""

import json

import pyarrow.parquet
from driver import balefs, mount, said_by
from session import spark_session

ROWS, FILES = 600, 6
COLUMNS = [
    "id",
    "id % 100 as `a key`",
    "cast(id / 7 as decimal(20, 4)) as price",
    "if(id % 3 = 0, null, named_struct('tags', array(id, null), 'by', map('k', id))) as nested",
    "cast(null as string) as nothing",
    "date_add(date'1500-01-01', cast(id as int)) as day",
]
TIME = "timestamp_micros(1700000000123456 + id) as time"


def write(spark, table, *columns):
    rows = spark.range(0, ROWS, 1, FILES).selectExpr(*COLUMNS, *columns)
    # Spark rebases old dates only if it finds its flag for the legacy calendar in the footer.
    setting = "spark.sql.parquet.datetimeRebaseModeInWrite"
    spark.conf.set(setting, "LEGACY")
    try:
        rows.write.parquet(str(table))
    finally:
        spark.conf.unset(setting)


def read(spark, table):
    rows = spark.read.parquet(str(table))
    return rows.schema, rows.selectExpr("id", "to_json(struct(*))").collect()


def rewrite(table, *options):
    return json.loads(balefs("merge", table, "--min-age", "0", "--json", *options))


def scenario(home, mountpoint):
    spark = spark_session()
    mount(home / "store", mountpoint)

    table = mountpoint / "plain"
    write(spark, table)
    schema, rows = read(spark, table)
    rows.sort()
    by_arrow = pyarrow.parquet.read_table(table).sort_by("id").to_pylist()
    merged = rewrite(table, "--rewrite", "--compression", "zstd")
    assert (merged["files_in"], merged["files_out"]) == (FILES, 1)
    assert read(spark, table) == (schema, rows)
    assert pyarrow.parquet.read_table(table).to_pylist() == by_arrow
    yield "nested, null, decimal and legacy-calendar columns read the same after a rewrite"

    rewrite(table, "--where=id < 550", "--dedup-by=a key", "--keep-latest=id", "--sort-by=id desc")
    assert read(spark, table) == (schema, rows[549:449:-1])
    yield "a filtered, deduplicated and sorted table holds the rows that were asked for"

    table = mountpoint / "int96"
    write(spark, table, TIME)
    schema, rows = read(spark, table)
    names = sorted(table.iterdir())
    refusal = said_by("merge", table, "--min-age", "0", "--rewrite", exit_code=1)
    assert "'time' would change from INT96" in refusal
    assert sorted(table.iterdir()) == names
    rewrite(table, "--rewrite", "--allow-changes")
    assert read(spark, table) == (schema, sorted(rows))
    yield "INT96 timestamps are refused, and with --allow-changes Spark reads the same instants"
