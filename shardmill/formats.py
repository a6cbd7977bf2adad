"""All that another package needs to add an input or output format. See docs/plugins.md."""

from shardmill.core.base import Model as Model
from shardmill.core.manifest import checksum_of as checksum_of
from shardmill.core.output_file import OutputFile as OutputFile
from shardmill.core.pool import WorkerPool as WorkerPool
from shardmill.core.table import Block as Block
from shardmill.core.table import Layout as Layout
from shardmill.core.table import Scan as Scan
from shardmill.core.table import Shard as Shard
from shardmill.core.table import TableInput as TableInput
from shardmill.errors import BadInput as BadInput
from shardmill.plugins.formats.columnar import BatchReader as BatchReader
from shardmill.storage.store import FileRef as FileRef
from shardmill.storage.store import open_read as open_read
from shardmill.tables.format import Features as Features
from shardmill.tables.format import RawRows as RawRows
from shardmill.tables.format import Reader as Reader
from shardmill.tables.format import Wanted as Wanted
from shardmill.tables.format import Writer as Writer
