"""Taking forgotten keys out of what Prefect keeps of a dataset's earlier runs."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import ArtifactFilter, FlowFilter, LogFilter
from prefect.client.schemas.objects import Artifact, FlowRun
from prefect.client.schemas.sorting import ArtifactSort, FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run

from shardmill.errors import ShardmillError, readable
from shardmill.storage import store
from shardmill.tasks.connection import brief
from shardmill.tasks.state_messages import QUOTED, SPELLINGS

Item = TypeVar("Item")
Test = Callable[[str], bool]

_JOBS = FlowFilter.model_validate({"name": {"any_": ["ctr", "forget"]}})
# These tables cut the values that they quote, so no test could clear them.
_QUOTING = ("-rejected-rows", "-proposed-recipe")
# How a message gives a value: in quotes, or as one of two spellings.
_QUOTED = re.compile(f"{QUOTED}|{SPELLINGS}")


def erase_from_runs(roots: Collection[str], has_key: Test) -> tuple[int, int, bool]:
    """Delete the artifacts of some outputs' runs that may hold a key.

    Prefect deletes a log only with its run, so a run goes too if its log quotes a key. Gives both
    counts, and whether a run's state quoted one, which its events then repeat.
    """
    places, artifacts, runs, is_in_events = set(map(_place, roots)), 0, 0, False
    # Logs leave in batches, so the server may yet lack that of a run in this process.
    APILogHandler().flush()
    try:
        with get_client(sync_client=True) as client:
            read = partial(client.read_flow_runs, flow_filter=_JOBS, sort=FlowRunSort.ID_DESC)
            for run in [each for each in _all(read) if _is_earlier_run(each, places)]:
                for artifact in _artifacts_of(client, run.id):
                    if _may_hold(artifact, has_key):
                        artifacts += 1
                        with suppress(ObjectNotFound):
                            client.delete_artifact(artifact.id)
                in_state = _quote_a_key([(run.state and run.state.message) or ""], has_key)
                is_in_events |= in_state
                if in_state or _quote_a_key(_log_of(client, run), has_key):
                    runs += 1
                    with suppress(ObjectNotFound):
                        client.delete_flow_run(run.id)
    except httpx.HTTPError as error:
        raise ShardmillError(
            f"The keys have left the dataset, but earlier runs' pages in Prefect may still show "
            f"them ({brief(error)}). Run the command again once the server answers."
        ) from None
    return artifacts, runs, is_in_events


def _is_earlier_run(run: FlowRun, places: set[str]) -> bool:
    out = run.parameters.get("out")
    return isinstance(out, str) and str(run.id) != flow_run.id and _place(out) in places


def _place(out: str) -> str:
    """One spelling for all the ways to name a folder."""
    out = readable(store.public(out))
    return os.path.realpath(os.path.expanduser(out)) if store.is_local(out) else out.rstrip("/")


def _artifacts_of(client: SyncPrefectClient, run_id: UUID) -> list[Artifact]:
    own = ArtifactFilter.model_validate({"flow_run_id": {"any_": [run_id]}})
    read = partial(client.read_artifacts, artifact_filter=own, sort=ArtifactSort.ID_DESC)
    return [each for each in _all(read) if each.type != "progress"]


def _may_hold(artifact: Artifact, has_key: Test) -> bool:
    data: Any = artifact.data
    text = data if isinstance(data, str) else json.dumps(data)
    return (artifact.key or "").endswith(_QUOTING) or has_key(f"{artifact.description} {text}")


def _log_of(client: SyncPrefectClient, run: FlowRun) -> list[str]:
    own = LogFilter.model_validate({"flow_run_id": {"any_": [run.id]}})
    lines = (log.message for log in _all(partial(client.read_logs, own)))
    # Prefect's last line quotes the state's whole message.
    return [line for line in lines if not line.startswith("Finished in state")]


def _quote_a_key(lines: list[str], has_key: Test) -> bool:
    quoted = [match[0] for line in lines for match in _QUOTED.finditer(line)]
    return bool(quoted) and has_key(" ".join(quoted))


def _all(read: Callable[..., Sequence[Item]]) -> Iterator[Item]:
    """Every page of a listing. The server chooses their size."""
    offset = 0
    while page := read(offset=offset):
        yield from page
        offset += len(page)
