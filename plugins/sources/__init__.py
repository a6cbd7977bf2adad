"""The built-in sources by name, in the order that they are offered a location."""

SOURCES = {
    "postgresql": f"{__name__}.sql:PostgresSource",
    "huggingface": f"{__name__}.huggingface:HuggingFaceSource",
    "shardmill": f"{__name__}.published:PublishedSource",
    "delta": f"{__name__}.delta:DeltaSource",
    "iceberg": f"{__name__}.iceberg:IcebergSource",
}
