"""Turn token ids, such as a model's samples, back into a table."""

import argparse
from typing import Any

from shardmill.core.inputs import find_inputs
from shardmill.core.manifest import manifest_uri, read_manifest
from shardmill.errors import BadInput
from shardmill.storage import store
from shardmill.storage.store import FileRef


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="IDS",
        help="The output of `shardmill tokenize`, or files of ids: text with a sequence on each "
        "line, .npy, .parquet, .tfrecord or Megatron's .bin.",
    )
    parser.add_argument("--out", required=True, help="The table to write: .csv or .parquet.")
    parser.add_argument(
        "--coder",
        help="A coder's JSON file, a tokenized folder or a NeMo pickle. Default: the input's own.",
    )
    parser.add_argument(
        "--document-column", metavar="NAME", help="Add a column with each row's document number."
    )
    parser.add_argument(
        "--keep-out-of-range",
        action="store_true",
        help="Keep rows with a value past the fitted range, as for a tokenized folder.",
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace --out if it exists.")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from shardmill.plugins.jobs.tokenize.detokenize import (
        columns_without_range,
        invalid_rows_uri,
        write_table,
    )
    from shardmill.plugins.jobs.tokenize.tabular_tokens import ColumnCodes

    out = store.absolute(args.out)
    files, own_coders = _find_ids([store.absolute(location) for location in args.inputs])
    if not args.coder and len(set(own_coders.values())) != 1:
        raise BadInput("Give --coder: the coder that these ids were made with.")
    for uri in (out, invalid_rows_uri(out)):
        if uri in {file.uri for file in files} or store.is_folder(uri):
            raise BadInput(f"{uri} is an input or a folder. Choose another --out.")
        if store.exists(uri) and not args.overwrite:
            raise BadInput(f"{uri} exists. Choose another --out, or use --overwrite.")
    codes = ColumnCodes.load(args.coder or next(iter(own_coders)))
    # A tokenized folder's ids came from real values, which may have outgrown a given coder.
    checks_range = not args.keep_out_of_range and len(own_coders) < len(set(args.inputs))
    outcome = write_table(files, codes, out, args.document_column, checks_range=checks_range)
    result: dict[str, Any] = {"out": out, "rows": outcome.rows, "documents": outcome.documents}
    result["invalid_rows"] = outcome.invalid.total()
    if outcome.invalid:
        result["invalid_by_reason"] = dict(sorted(outcome.invalid.items()))
        result["first_invalid"] = outcome.examples
        result["invalid_list"] = invalid_rows_uri(out)
    if checks_range and (unchecked := columns_without_range(codes)):
        result["warnings"] = [
            f"This coder does not record the fitted range of {', '.join(unchecked)}, so values "
            "past it were not found. Fit it again to have them checked."
        ]
    if not outcome.rows:
        result["problems"] = ["No ids make a whole row. Check that the coder belongs to them."]
    return result


def _find_ids(locations: list[str]) -> tuple[list[FileRef], dict[str, str]]:
    """The files to read, and the checksum of each tokenized folder's coder by its URI."""
    from shardmill.plugins.jobs.tokenize.tabular_tokens.column_codes import CODER_FILE

    uris, coders = [], {}
    for location in locations:
        if store.is_folder(location) and store.exists(manifest_uri(location)):
            manifest = read_manifest(location)
            if manifest.job != "tokenize":
                raise BadInput(f"{location} holds no ids: `shardmill {manifest.job}` wrote it.")
            coder = manifest.file(CODER_FILE)
            coders[coder.uri(location)] = coder.checksum
            uris += [file.uri(location) for file in manifest.shards]
        else:
            is_prefix = not store.exists(location) and store.exists(f"{location}.bin")
            uris.append(f"{location}.bin" if is_prefix else location)
    # Either file of Megatron's pair stands for both.
    pairs = (
        file.uri.removesuffix(".idx") + ".bin" if file.uri.endswith(".idx") else file.uri
        for file in find_inputs(uris).files
    )
    return find_inputs(pairs).files, coders
