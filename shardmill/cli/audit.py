"""`shardmill audit`: how well each feature predicts the label, and what is probably wrong."""

import argparse
from typing import Any

from shardmill.cli.text import as_text
from shardmill.core.manifest import manifest_uri, read_manifest
from shardmill.errors import BadInput
from shardmill.storage import store

SHOWN_FEATURES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("dataset", help="The output of `shardmill ctr`.")


def run(args: argparse.Namespace) -> dict[str, Any]:
    """The dataset's audit."""
    location = store.absolute(args.dataset)
    manifest = read_manifest(location)
    if manifest.job != "ctr":
        raise BadInput(f"{location} holds the output of `{manifest.job}`. Audit that of `ctr`.")
    from shardmill.plugins.jobs.ctr.audit.stored import audit_of_dataset
    from shardmill.plugins.jobs.ctr.report import audited_rows

    audit = audit_of_dataset(store.parent(manifest_uri(location)), manifest)
    return {
        "rows": manifest.rows,
        "sampled_rows": audit.sampled_rows,
        "note": audited_rows(audit) or "There are no rows to audit.",
        "label": audit.label,
        "label_at_least": audit.label_cut,
        "features": {
            name: feature.model_dump(include={"auc", "distinct", "low", "high"})
            for name, feature in audit.features.items()
        },
        "findings": [finding.model_dump() for finding in audit.findings],
    }


def render(result: dict[str, Any]) -> str:
    """The findings, and then the best features."""
    findings = [f"{each['kind']}: {each['message']}" for each in result["findings"]]
    scores = {n: own["auc"] for n, own in result["features"].items() if own["auc"] is not None}
    best = sorted(scores, key=lambda name: -scores[name])[:SHOWN_FEATURES]
    shown = {
        "findings": findings or "none",
        "best features alone": [{"AUC": f"{scores[name]:.3f}", "feature": name} for name in best],
    }
    return f"{result['note']}\n{as_text(shown)}"
