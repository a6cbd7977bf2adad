"""What an audit says of a dataset's features, and the file that keeps it."""

import json
from typing import Literal, get_args

from shardmill.core.base import Model, require_readable

AUDIT_VERSION = 1
AUDIT_FILE = "fitted/audit.json"

# The most harmful first: a false score, then a worse model, then mere waste.
FindingKind = Literal[
    "leak",
    "duplicate_rows",
    "split_drift",
    "row_id",
    "outlier",
    "mostly_missing",
    "constant",
    "copy",
]
BY_HARM = get_args(FindingKind)
Values = Literal["numbers", "tokens", "items", "lengths", "means"]


class AuditFinding(Model):
    """Something that is probably wrong with a feature, or with whole rows. It quotes no token."""

    feature: str | None
    kind: FindingKind
    message: str


class Bin(Model):
    """One value, or the range from `name` to the next bin's: its share, and its mean label."""

    name: str
    share: float
    label: float | None = None
    role: Literal["value", "range", "other", "missing"] = "value"


class FeatureAudit(Model):
    """One feature in the sample."""

    values: Values
    # How well it predicts the label alone, out of fold. None with too few rows of a class.
    auc: float | None = None
    distinct: int = 0
    low: float | None = None
    high: float | None = None
    bins: tuple[Bin, ...] = ()


class Band(Model):
    """What one figure of a day was compared with, and the limits that applied that night."""

    baseline: float | None = None
    low: float | None = None
    high: float


class Audit(Model):
    """The audit of a sample, and the totals that later publications carry on."""

    format_version: int = AUDIT_VERSION
    # `run` is the rows that the latest run wrote, as they were read. `shards` is all, as written.
    source: Literal["run", "shards"] = "run"
    # Whether that run added its rows to earlier ones.
    is_of_new_days: bool = False
    sampled_rows: int = 0
    # The rows that the sample stands for.
    rows: int = 0
    label: str | None = None
    # For a label of numbers: the AUC is for its being at least this.
    label_cut: float | None = None
    # The mean label of each split in the sample, and of all.
    sampled_labels: dict[str, float] = {}
    mean_label: float | None = None
    features: dict[str, FeatureAudit] = {}
    findings: tuple[AuditFinding, ...] = ()
    # By feature, a few rows before and after encoding.
    examples: dict[str, list[tuple[str, str]]] = {}
    # By input's stem, and then by split or period: its rows, and the sum of their labels.
    totals: dict[str, dict[str, tuple[int, float]]] = {}
    # By input's stem, and then by check.
    bands: dict[str, dict[str, Band]] = {}

    def to_json(self) -> bytes:
        """The content of the audit's file."""
        stored = {"format_version": AUDIT_VERSION, **self.model_dump(exclude_defaults=True)}
        return json.dumps(stored).encode() + b"\n"

    @classmethod
    def from_json(cls, content: bytes) -> "Audit":
        """Read an audit's file."""
        document = json.loads(content)
        require_readable(AUDIT_FILE, document.get("format_version"), AUDIT_VERSION)
        return cls.model_validate(document)
