"""All that another package needs to add an input or output format. See docs/plugins.md."""

from shardmill.core.base import Model as Model
from shardmill.core.errors import BadInput as BadInput
from shardmill.core.manifest import checksum_of as checksum_of
from shardmill.core.output_file import OutputFile as OutputFile
from shardmill.core.pool import WorkerPool as WorkerPool
from shardmill.core.store import FileRef as FileRef
from shardmill.core.store import open_read as open_read
from shardmill.core.table import Block as Block
from shardmill.core.table import Layout as Layout
from shardmill.core.table import Scan as Scan
from shardmill.core.table import Shard as Shard
from shardmill.core.table import TableInput as TableInput
from shardmill.engine.format import Features as Features
from shardmill.engine.format import RawRows as RawRows
from shardmill.engine.format import Reader as Reader
from shardmill.engine.format import Wanted as Wanted
from shardmill.engine.format import Writer as Writer
from shardmill.plugins.formats.columnar import BatchReader as BatchReader
