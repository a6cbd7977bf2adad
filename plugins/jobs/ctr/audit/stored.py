"""A published dataset's audit."""

from shardmill.core.manifest import Manifest, verify
from shardmill.engine import profile
from shardmill.engine.state import Fitted, load_fitted
from shardmill.plugins.jobs.ctr.audit.auditing import audit_of, by_harm
from shardmill.report.audit import AUDIT_FILE, Audit
from shardmill.storage import store


def stored_audit(root: str, manifest: Manifest | None) -> Audit | None:
    """The audit that was published, unless it is damaged or the dataset is older than audits."""
    file = next((f for f in manifest.files if f.name == AUDIT_FILE), None) if manifest else None
    if not file or verify(file, root):
        return None
    return Audit.from_json(store.read_bytes(file.uri(root)))


def audit_of_shards(root: str, manifest: Manifest, fitted: Fitted, rows: profile.Profile) -> Audit:
    """The audit of a sample that is read back from the shards."""
    # Here, so that a run with new rows does not wait for the loader's import.
    from shardmill.plugins.jobs.ctr.audit.from_shards import sample_of_shards

    audit = audit_of(sample_of_shards(root, manifest, fitted), fitted, rows, None)
    return audit.model_copy(update={"source": "shards"})


def audit_of_dataset(root: str, manifest: Manifest) -> Audit:
    """The audit of all of a dataset's days. That of an appending run covers only the new ones."""
    stored = stored_audit(root, manifest)
    if stored and not stored.is_of_new_days:
        return stored
    fitted = load_fitted(root, manifest)
    content = store.read_bytes(manifest.file(profile.PROFILE_FILE).uri(root))
    audit = audit_of_shards(root, manifest, fitted, profile.from_json(content)["rows"])
    # Encoding may hide what the latest run saw, as buckets do an outlier.
    known = {(each.feature, each.kind) for each in audit.findings}
    more = [
        each.model_copy(update={"message": f"In the latest run's rows: {each.message}"})
        for each in (stored.findings if stored else ())
        if (each.feature, each.kind) not in known
    ]
    return audit.model_copy(update={"findings": tuple(by_harm([*audit.findings, *more]))})
