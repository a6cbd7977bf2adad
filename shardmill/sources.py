"""All that another package needs to add a source of inputs. See docs/plugins.md."""

from shardmill.core.errors import BadInput as BadInput
from shardmill.core.store import FileRef as FileRef
from shardmill.core.store import stat as stat
from shardmill.engine.source import Selection as Selection
from shardmill.engine.source import Source as Source
