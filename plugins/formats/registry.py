"""The formats by name. Listing them loads none."""

from shardmill.core.registry import Registry

_HERE = "shardmill.plugins.formats"
READERS = Registry(
    "input format",
    "shardmill.readers",
    {
        "delimited": f"{_HERE}.delimited.reader:DelimitedReader",
        "jsonl": f"{_HERE}.jsonl:JsonLinesReader",
        "parquet": f"{_HERE}.parquet:ParquetReader",
        "arrow": f"{_HERE}.arrow:ArrowReader",
        "letor": f"{_HERE}.letor:LetorReader",
    },
)
WRITERS = Registry(
    "output format",
    "shardmill.formats",
    {
        "tfrecord": f"{_HERE}.tfrecord:TFRecord",
        "tfrecord-gzip": f"{_HERE}.tfrecord:GzipTFRecord",
        "parquet": f"{_HERE}.parquet:Parquet",
        "tsv": f"{_HERE}.tsv:Tsv",
        "npy": f"{_HERE}.npy:Npy",
    },
)
