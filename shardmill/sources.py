"""All that another package needs to add a source of inputs. See docs/plugins.md."""

from shardmill.errors import BadInput as BadInput
from shardmill.storage.store import FileRef as FileRef
from shardmill.storage.store import stat as stat
from shardmill.tables.source import Selection as Selection
from shardmill.tables.source import Source as Source
