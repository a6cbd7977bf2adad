"""The built-in formats by name, as entry points would give them. Listing them loads none."""

READERS = {
    "delimited": f"{__name__}.delimited.reader:DelimitedReader",
    "jsonl": f"{__name__}.jsonl:JsonLinesReader",
    "parquet": f"{__name__}.parquet:ParquetReader",
    "arrow": f"{__name__}.arrow:ArrowReader",
    "orc": f"{__name__}.orc:OrcReader",
    "avro": f"{__name__}.avro:AvroReader",
    "tfrecord": f"{__name__}.tfrecord_reader:TFRecordReader",
    "excel": f"{__name__}.excel:ExcelReader",
    "letor": f"{__name__}.letor:LetorReader",
    "libffm": f"{__name__}.libffm:LibffmReader",
}
WRITERS = {
    "tfrecord": f"{__name__}.tfrecord:TFRecord",
    "tfrecord-gzip": f"{__name__}.tfrecord:GzipTFRecord",
    "parquet": f"{__name__}.parquet:Parquet",
    "tsv": f"{__name__}.tsv:Tsv",
    "npy": f"{__name__}.npy:Npy",
}
