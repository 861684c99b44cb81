"""Spark writes each format into a mount. After `balefs merge`, every reader has the same rows."""

import base64
import json
import re
import shutil
import subprocess
from collections import Counter

import pandas
import pyarrow
import pyarrow.csv
import pyarrow.dataset
import pyarrow.json
import pyarrow.parquet
from driver import PATIENCE_SECONDS, balefs, mount, said_by
from pyarrow.parquet import encryption
from session import spark_session

FILES, ROWS = 6, 1200
FLAT = [
    "id",
    "concat('usér-', pmod(hash(id), 7)) as account",
    "if(id % 11 = 0, null, md5(string(id))) as token",
    "cast((id - 700) * 1.25 as decimal(9, 2)) as amount",
    "timestamp_micros(1709251200000000 + id * 1000001) as seen",
]
NESTED = [
    *FLAT,
    "cast(id * 1e20 / 7 as decimal(38, 6)) as huge",
    "double(id) / 4 as ratio",
    "id % 3 = 0 as flag",
    "date_add(date'1001-01-01', int(id)) as ancient",
    "binary(string(id)) as raw",
    "cast(null as string) as nothing",
    "if(id < 400, null, repeat(char(97 + id div 200), 1030)) as essay",
    "if(id % 7 = 0, null, array(id % 3, null)) as tags",
    "named_struct('x', id, 'y', map('k', array(string(id)))) as deep",
]
AWKWARD = "concat('a \"b\", c;', if(id % 2 = 0, '\\n', ''), id) as note"

TOKEN = "2b24d495052a8ce66358eb576b8912c8"  # of id 145
FILTERS = [
    "true",
    "id between 390 and 430 or id = 1277",
    f"token = '{TOKEN}'",
    "amount < -860 or amount > 600",
    "token is null and account = 'usér-3'",
]
field = pyarrow.dataset.field
ARROW_FILTERS = [None, (field("id") >= 390) & (field("id") <= 430), field("token") == TOKEN]

AVRO_SCHEMA = {
    "type": "record",
    "name": "event",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "seen", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9}},
        {"name": "nothing", "type": ["null", "string"]},
        {"name": "deep", "type": {"type": "map", "values": {"type": "array", "items": "int"}}},
    ],
}
AVRO_CODECS = ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"]


def data_files(directory):
    return sorted(path for path in directory.iterdir() if path.name[0] not in "._")


def merge(directory, exit_code=0):
    return said_by("merge", directory, "--min-age", "0", exit_code=exit_code)


def check_merge(directory, outputs, readers):
    """A reader gives a list of answers, none of them empty."""
    inputs = len(data_files(directory))
    before = [reader(directory) for reader in readers]
    said = merge(directory)
    assert len(data_files(directory)) == outputs < inputs, f"{directory.name}: {said}"
    for number, (reader, expected) in enumerate(zip(readers, before, strict=True)):
        for query, (found, wanted) in enumerate(zip(reader(directory), expected, strict=True)):
            where = f"{directory.name}, reader {number}, query {query}"
            assert wanted, f"{where} has no rows"
            assert found == wanted, f"{where}: {list((found - wanted) + (wanted - found))[:2]}"


def tally(rows):
    return Counter(map(repr, rows))


def spark_reader(spark, form, filters=("true",), schema=None, **options):
    def read(directory):
        table = spark.read.load(str(directory), form, schema, **options)
        columns = ", ".join(sorted(table.columns))  # their order follows that of the files
        as_json = f"to_json(struct({columns}), map('timestampFormat', 'y-M-d H:m:s.SSSSSS')) as row"
        return [tally(table.where(test).selectExpr(as_json).collect()) for test in filters]

    return read


def arrow_reader(form, filters=(None,)):
    """Each file is read by its own schema."""

    def read(directory):
        files = [pyarrow.dataset.dataset(path, format=form) for path in data_files(directory)]
        return [
            tally(sorted(row.items()) for f in files for row in f.to_table(filter=test).to_pylist())
            for test in filters
        ]

    return read


def duckdb_reader(source, filters=("true",)):
    """The source names its files as {}."""

    def read(directory):
        table = source.format("'[!._]*'")
        script = "".join(
            f"select {number} as query, * from {table} where {test};"
            for number, test in enumerate(filters)
        )
        lines = subprocess.run(
            [
                "duckdb",
                "-no-init",
                "-jsonlines",
                "-c",
                f"set autoinstall_known_extensions = 0;{script}",
            ],
            cwd=directory,
            check=True,
            stdout=subprocess.PIPE,
            timeout=PATIENCE_SECONDS,
        ).stdout.splitlines()
        found = [json.loads(line, parse_float=str) for line in lines]
        return [
            tally(sorted(row.items()) for row in found if row["query"] == number)
            for number in range(len(filters))
        ]

    return read


def rows(spark, columns, first=0, count=ROWS, files=FILES):
    return spark.range(first, first + count, numPartitions=files).selectExpr(*columns)


def write_mixed(spark, directory, form, options):
    """Three groups: the usual files with an empty one, another codec, and another schema."""

    def append(table, codec):
        table.write.save(str(directory), form, "append", compression=codec, **options)

    append(rows(spark, NESTED), "snappy")
    append(rows(spark, NESTED).limit(0), "snappy")
    append(rows(spark, NESTED, ROWS, 100, 2), "zstd")
    append(rows(spark, [*FLAT, "1 as added"], 2 * ROWS, 100, 2), "snappy")


def pages_and_filters(directory):
    chunks = [
        file.row_group(group).column(column)
        for file in map(pyarrow.parquet.read_metadata, data_files(directory))
        for group in range(file.num_row_groups)
        for column in range(file.num_columns)
    ]
    return [
        tally((c.path_in_schema, c.has_column_index, c.has_offset_index) for c in chunks),
        tally(c.statistics and (c.statistics.min_raw, c.statistics.null_count) for c in chunks),
    ]


def check_parquet(spark, directory):
    options = {"parquet.page.row.count.limit": 50, "parquet.page.size.row.check.min": 10}
    options |= {"parquet.bloom.filter.enabled#token": True}
    options |= {"parquet.bloom.filter.expected.ndv#token": ROWS}
    proleptic, julian = spark.newSession(), spark.newSession()
    proleptic.conf.set("spark.sql.parquet.datetimeRebaseModeInWrite", "CORRECTED")
    julian.conf.set("spark.sql.parquet.datetimeRebaseModeInWrite", "LEGACY")
    write_mixed(proleptic, directory, "parquet", options)
    rows(julian, NESTED, 3 * ROWS, 100, 2).write.parquet(str(directory), "append")
    probe = f"parquet_bloom_probe({{}}, 'token', '{TOKEN}')"
    check_merge(
        directory,
        4,
        [
            spark_reader(spark, "parquet", FILTERS, mergeSchema=True),
            arrow_reader("parquet", ARROW_FILTERS),
            duckdb_reader("read_parquet({}, union_by_name = true)", FILTERS),
            duckdb_reader(f"(select bloom_filter_excludes x from {probe})", ["x", "not x"]),
            pages_and_filters,
        ],
    )


def check_pandas(directory):
    """Its files differ in a note of their length, which its reader must not apply to the whole."""
    directory.mkdir()
    for number, count in enumerate([3, 0, 12, 1000]):
        seen = pandas.date_range("2024-03-01", periods=count, freq="h", tz="Europe/Oslo")
        frame = pandas.DataFrame({"id": range(count), "seen": seen})
        frame.to_parquet(directory / f"{number}.parquet", data_page_version="2.0")

    def read(directory):
        frame = pandas.read_parquet(directory)
        return [tally(frame.itertuples()), tally(frame.dtypes)]

    check_merge(directory, 1, [read, duckdb_reader("read_parquet({})")])


def orc_statistics(spark, path):
    """As ORC's own reader sees them, without what depends on the layout, and sums of decimals."""
    java = spark._jvm.org.apache
    options = java.orc.OrcFile.readerOptions(spark._jsc.hadoopConfiguration())
    reader = java.orc.OrcFile.createReader(java.hadoop.fs.Path(str(path)), options)
    of_layout = r" (bytesOnDisk|\w+Children): \d+"  # its writer counts children by the batch
    lines = [re.sub(of_layout, "", str(column)) for column in reader.getStatistics()]
    kinds = [str(reader.getSchema().findSubtype(number)) for number in range(len(lines))]
    reader.close()
    return [
        line.partition(" sum: ")[0] if kind.startswith("decimal") else line
        for line, kind in zip(lines, kinds, strict=True)
    ]


def check_orc(spark, directory, home):
    options = {"orc.row.index.stride": 1000, "orc.bloom.filter.columns": "token"}
    options |= {"orc.compress.size": 4096}  # so that the output's tail takes several chunks
    write_mixed(spark, directory, "orc", options)
    for codec in ["zlib", "lz4", "none"]:
        rows(spark, FLAT, 3 * ROWS, 20, 2).write.orc(str(directory), "append", compression=codec)
    check_merge(
        directory,
        6,
        [spark_reader(spark, "orc", FILTERS, mergeSchema=True), arrow_reader("orc", ARROW_FILTERS)],
    )
    rows(spark, NESTED, files=1).write.orc(str(home / "one"))
    largest = max(data_files(directory), key=lambda path: path.stat().st_size)
    found, wanted = (orc_statistics(spark, path) for path in [largest, *data_files(home / "one")])
    assert found == wanted, [pair for pair in zip(found, wanted, strict=True) if len(set(pair)) > 1]


def write_avro(spark, path, codec, numbers):
    avro = spark._jvm.org.apache.avro
    schema = avro.Schema.Parser().parse(json.dumps(AVRO_SCHEMA))
    events = [
        {"id": n, "seen": n * 10**12, "amount": chr(n), "nothing": None, "deep": {"k": [n, -n]}}
        for n in numbers
    ]
    decoder = avro.io.DecoderFactory.get().jsonDecoder(schema, "".join(map(json.dumps, events)))
    reader = avro.generic.GenericDatumReader(schema)
    writer = avro.file.DataFileWriter(avro.generic.GenericDatumWriter(schema))
    writer.setCodec(avro.file.CodecFactory.fromString(codec)).setSyncInterval(32)
    writer.create(schema, spark._jvm.java.io.File(str(path)))
    for _ in events:
        writer.append(reader.read(None, decoder))
    writer.close()


def check_avro(spark, directory):
    directory.mkdir()
    for codec in AVRO_CODECS:
        for number, numbers in enumerate([range(0), range(5), range(5, 9)]):
            write_avro(spark, directory / f"{codec}-{number}.avro", codec, numbers)
    reader = spark_reader(spark, "org.apache.spark.sql.avro.AvroFileFormat", ["true", "id > 6"])
    check_merge(directory, len(AVRO_CODECS), [reader])


def check_csv(spark, root):
    table = rows(spark, [*FLAT, AWKWARD])
    table.write.csv(str(root / "csv"), header=True)
    table.limit(0).write.csv(str(root / "csv"), "append", header=True)
    table.write.csv(str(root / "csv"), "append", header=True, compression="gzip")
    escaped = pyarrow.csv.ParseOptions(escape_char="\\", newlines_in_values=True)
    check_merge(
        root / "csv",
        2,
        [
            spark_reader(spark, "csv", FILTERS[:3], table.schema, header=True, multiLine=True),
            arrow_reader(pyarrow.dataset.CsvFileFormat(escaped)),
            duckdb_reader("read_csv({}, header = true, escape = '\\', all_varchar = true)"),
        ],
    )
    table = rows(spark, FLAT)
    table.write.csv(str(root / "tsv"), sep="\t")
    check_merge(
        root / "tsv",
        1,
        [
            spark_reader(spark, "csv", schema=table.schema, sep="\t"),
            duckdb_reader("read_csv({}, header = false)"),
        ],
    )


def read_json_by_arrow(directory):
    tables = map(pyarrow.json.read_json, data_files(directory))
    return [tally(sorted(row.items()) for table in tables for row in table.to_pylist())]


def check_lines(spark, root):
    table = rows(spark, [*FLAT, AWKWARD, NESTED[-1]])
    table.write.json(str(root / "json"))
    (root / "zstd").mkdir()
    for path in data_files(root / "json"):
        with pyarrow.output_stream(root / "zstd" / f"{path.name}.zst") as packed:
            packed.write(path.read_bytes().rstrip())
    others = [read_json_by_arrow, duckdb_reader("read_json({})")]
    check_merge(root / "json", 1, [spark_reader(spark, "json", schema=table.schema), *others])
    check_merge(root / "zstd", 1, others)
    # The large files keep their gzip members, so the output has several.
    for count in [10, 20000]:
        lines = rows(spark, ["sha2(string(id), 256)"], count=count, files=2)
        lines.write.mode("append").text(str(root / "text"), compression="gzip")
    lines_by_duckdb = duckdb_reader("read_csv({}, header = false, all_varchar = true)")
    check_merge(root / "text", 1, [spark_reader(spark, "text"), lines_by_duckdb])


class KeysInTheClear(encryption.KmsClient):
    def wrap_key(self, key_bytes, master_key_identifier):
        return base64.b64encode(key_bytes)

    def unwrap_key(self, wrapped_key, master_key_identifier):
        return base64.b64decode(wrapped_key)


def check_bad_files(directory):
    directory.mkdir()
    table = pyarrow.table({"id": range(1000)})
    pyarrow.parquet.write_table(table, directory / "a.parquet", write_page_checksum=True)
    shutil.copy(directory / "a.parquet", directory / "b.parquet")
    sound = (directory / "a.parquet").read_bytes()
    (directory / "truncated.parquet").write_bytes(sound[:-100])
    (directory / "corrupt.parquet").write_bytes(sound[:900] + b"damage" + sound[906:])
    for footer in ["clear", "sealed"]:
        keys = encryption.EncryptionConfiguration(
            "footer", column_keys={"column": ["id"]}, plaintext_footer=footer == "clear"
        )
        factory = encryption.CryptoFactory(lambda _: KeysInTheClear())
        properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), keys)
        path = directory / f"encrypted-{footer}.parquet"
        pyarrow.parquet.write_table(table, path, encryption_properties=properties)
    bad = {path: path.read_bytes() for path in data_files(directory) if len(path.stem) > 1}
    said = merge(directory, exit_code=1)
    for path, content in bad.items():
        assert re.search(f"{path.name}'?: {path.stem.partition('-')[0]}", said), said
        assert path.read_bytes() == content
    (output,) = set(data_files(directory)) - set(bad)
    assert pyarrow.parquet.read_table(output) == pyarrow.concat_tables([table, table])


def scenario(home, mountpoint):
    spark = spark_session()
    mount(home / "store", mountpoint)
    check_parquet(spark, mountpoint / "parquet")
    yield "Parquet has the same rows in Spark, pyarrow and DuckDB, and its indexes and filters"
    check_pandas(mountpoint / "pandas")
    yield "Parquet from pandas has the same rows and index"
    check_orc(spark, mountpoint / "orc", home)
    yield "ORC has the same rows in Spark and pyarrow, and the statistics of one file"
    check_avro(spark, mountpoint / "avro")
    yield "Avro has the same rows in Spark, with each codec"
    check_csv(spark, mountpoint)
    yield "CSV and TSV have the same rows"
    check_lines(spark, mountpoint)
    yield "JSON Lines and text have the same rows, plain and in gzip and zstd"
    check_bad_files(mountpoint / "bad")
    yield "corrupt, truncated and encrypted Parquet is named and left"
    balefs("umount", mountpoint)
    balefs("fsck", home / "store")
    yield "the store is sound"
