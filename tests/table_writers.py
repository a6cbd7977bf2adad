"""Tables in each binary format, written by that format's own library."""

import io
import json
import zipfile

import pyarrow as pa

_AVRO_TYPES = {pa.int64(): "long", pa.float64(): "double", pa.string(): "string"}


def write_orc(path, table, **options):
    from pyarrow import orc

    orc.write_table(table, path, **options)


def write_avro(path, table, codec="deflate"):
    fields = [{"name": f.name, "type": _avro_type(f.name, f.type)} for f in table.schema]
    write_avro_records(path, fields, table.to_pylist(), codec)


def write_avro_records(path, fields, records, codec="deflate"):
    from avro import datafile, io, schema

    parsed = schema.parse(json.dumps({"type": "record", "name": "Row", "fields": fields}))
    with datafile.DataFileWriter(path.open("wb"), io.DatumWriter(), parsed, codec) as writer:
        for record in records:
            writer.append(record)


def _avro_type(name, kind):
    if pa.types.is_list(kind):
        return ["null", {"type": "array", "items": _avro_type(name, kind.value_type)}]
    if pa.types.is_struct(kind):
        fields = [{"name": f.name, "type": _avro_type(f.name, f.type)} for f in kind]
        return ["null", {"type": "record", "name": name, "fields": fields}]
    return ["null", _AVRO_TYPES[kind]]


def write_tfrecord(path, table, compression=""):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in table.to_pylist():
            example = tf.train.Example()
            for name, value in row.items():
                feature = example.features.feature[name]
                for item in value if isinstance(value, list) else [value]:
                    if isinstance(item, str):
                        feature.bytes_list.value.append(item.encode())
                    elif isinstance(item, float):
                        feature.float_list.value.append(item)
                    elif item is not None:
                        feature.int64_list.value.append(item)
            writer.write(example.SerializeToString())


def write_excel(path, table):
    write_sheets(path, Sheet1=[table.column_names, *map(dict.values, table.to_pylist())])


def write_sheets(path, **sheets):
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, list(row))


def write_edited_sheet(path, rows, old, new):
    """A workbook with a replacement in its XML, for what no writer would write."""
    write_sheets(plain := io.BytesIO(), Sheet1=rows)
    with zipfile.ZipFile(plain) as book, zipfile.ZipFile(path, "w") as copy:
        for name in book.namelist():
            copy.writestr(name, book.read(name).replace(old, new))
