"""Each job's options: the one schema of its command line, flow parameters and form.

They live apart from the flows so that help and mistakes never wait for Prefect to be imported.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from shardmill.options.base import JobOptions


class Job(NamedTuple):
    """A job, by the names of its modules, which are imported only when needed."""

    module: str
    options_class: str
    summary: str

    @property
    def entrypoint(self) -> str:
        return f"shardmill.flows.{self.module}.{self.module}"

    def options(self) -> "type[JobOptions]":
        found: type[JobOptions] = resolve_name(f"{__name__}.{self.module}:{self.options_class}")
        return found

    def flow(self) -> Any:
        return resolve_name(f"shardmill.flows.{self.module}:{self.module}")


JOBS = {
    "ctr": Job("ctr", "CtrOptions", "click logs and other tables to training shards"),
    "ood-text": Job("ood_text", "OodTextOptions", "sample text for StyleTTS2 from a dataset"),
    "tokenize": Job("tokenize", "TokenizeOptions", "tables to token ids for language models"),
    "seqfile": Job("seqfile", "SeqfileOptions", "Hadoop SequenceFiles to training shards"),
    "bag": Job("bag", "BagOptions", "draw train and out-of-bag sets"),
}
# The jobs, which make datasets, and the flows that prepare their input or change one.
FLOWS = JOBS | {
    "seqfile-pack": Job(
        "seqfile_pack", "SeqfilePackOptions", "a folder of images to SequenceFiles"
    ),
    "restate": Job("restate", "RestateOptions", "replace published days by corrected ones"),
    "rollback": Job("rollback", "RollbackOptions", "go back to an earlier publication"),
    "forget": Job("forget", "ForgetOptions", "erase keys from a dataset for good"),
}
