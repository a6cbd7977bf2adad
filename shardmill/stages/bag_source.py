"""What to bag: tables, LETOR files or one published dataset, as shards."""

from typing import Any, NamedTuple

from shardmill.core.manifest import InputFile, read_manifest
from shardmill.core.table import TableInput
from shardmill.errors import BadInput
from shardmill.options.bag import BagOptions
from shardmill.plugins.formats import letor
from shardmill.plugins.formats.row_text import TEXT_SUFFIXES
from shardmill.plugins.jobs.bag import published
from shardmill.plugins.jobs.bag.counting import Keys
from shardmill.plugins.jobs.bag.published import InputShard
from shardmill.plugins.jobs.bag.sides import require_joinable
from shardmill.plugins.sources.published import published_split
from shardmill.stages.inputs import list_inputs
from shardmill.stages.run import Run
from shardmill.stages.split import split_tables
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.format import Wanted
from shardmill.tables.scanning import detect_format


class Source(NamedTuple):
    """The rows to bag, and where they came from."""

    parts: list[InputShard]
    table: TableInput
    group: str | None
    split: str | None
    inputs: list[InputFile]
    dropped: dict[str, int]
    contained: list[InputFile]

    def written_as(self) -> dict[str, Any]:
        """What the manifest must say for the written sides to be read back."""
        like = self.parts[0]
        if isinstance(like, published.DatasetShard):
            return {"format": like.format, "schema": like.features}
        if like.layout.format not in TEXT_SUFFIXES:
            return {}
        table = self.table.model_dump(mode="json", exclude_defaults=True, exclude={"encoding"})
        table["format"] = like.layout.format
        if like.layout.format == "delimited":
            table["header"] = not like.layout.is_positional
        return {"table": table}


def split_source(run: Run, options: BagOptions) -> Source:
    """Find what the options name, and cut it into shards."""
    paths = filter(store.is_storage, options.inputs)
    roots = [root for root in map(published.dataset_root, paths) if root]
    if options.out in roots and read_manifest(options.out).job == run.job:
        roots.remove(options.out)  # a folder of tables, with the bags of an earlier run beside them
    source = _dataset(run, roots[0], options) if roots else _files(run, options)
    if options.strip_qid and source.table.format != letor.FORMAT:
        raise BadInput("--strip-qid is for LETOR files. Leave it out.")
    if options.write_files:
        require_joinable(source.parts)
        run.require_space(2 * options.bag_count * sum(file.bytes or 0 for file in source.inputs))
    return source


def _files(run: Run, options: BagOptions) -> Source:
    files, table, group = list_inputs(run, options), options.table_input(), options.group
    first = next((file for file in files if file.size), files[0])
    if _is_letor(first, table):
        table = table.model_copy(update={"format": letor.FORMAT})
        if group not in (None, letor.QUERY):
            raise BadInput(
                f"{first.shown} is LETOR, whose queries are its qids. Leave --group out."
            )
        if letor.QUERY in letor.LetorReader(table).describe(first, Wanted()).columns:
            group = letor.QUERY
    wanted = Wanted(Keys(group, options.stratify).names)
    tables = split_tables(run, files, table, wanted, options.rows_per_shard, number_rows=False)
    for shard in tables.shards if options.write_files else ():
        if shard.layout.constants and shard.layout.format in TEXT_SUFFIXES:
            raise BadInput(
                f"--write-files copies the rows of {shard.file.shown} as they are, and would lose "
                f"the column {next(iter(shard.layout.constants))!r} of its folder's name. Leave "
                "that flag out, or name the files themselves to do without the column."
            )
    first_text = next((s for s in tables.shards if s.layout.format == "delimited"), None)
    if first_text and table.header is None and not wanted.required:
        # One row more or less moves every later draw.
        found = "holds data" if first_text.layout.is_positional else "is a header"
        run.note(
            f"The first row of {first_text.file.shown} {found}. "
            "If not, use --header or --no-header."
        )
    return Source(
        [*tables.shards], table, group, None, tables.inputs, tables.dropped, tables.contained
    )


def _is_letor(file: FileRef, table: TableInput) -> bool:
    if table.format:
        return table.format == letor.FORMAT
    # The options of a delimited table say that this is one.
    is_undecided = table.delimiter is None and table.header is None
    is_text = is_undecided and detect_format(file, table) == "delimited"
    return is_text and letor.is_letor(file, table.encoding)


def _dataset(run: Run, root: str, options: BagOptions) -> Source:
    if len(options.inputs) > 1:
        raise BadInput(f"{root} is a published dataset, which is bagged alone. Give one input.")
    if root == options.out:
        raise BadInput(f"The bags would replace the dataset in {root}. Choose another --out.")
    manifest = read_manifest(root)
    split = published_split(root, manifest, options.split, run.note)
    shards = published.dataset_shards(root, manifest, split)
    for name in Keys(options.group, options.stratify).names:
        published.require_feature(shards[0], name)
    inputs = [
        InputFile(uri=file.uri(root), bytes=file.bytes, rows=file.rows, checksum=file.checksum)
        for shard in shards
        for file in shard.files
    ]
    return Source([*shards], options.table_input(), options.group, split, inputs, {}, [])
