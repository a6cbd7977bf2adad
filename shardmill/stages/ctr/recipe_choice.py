"""The recipe of a run that names none: one proposed for its label, the output's own, or Criteo's.

A proposal is saved in the output for the user to edit. The manifest does not list it, so nothing
checks or removes it. Its last line is a checksum, which shows whether it has been edited.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import xxhash

from shardmill.core.manifest import Manifest
from shardmill.core.names import bare, folded
from shardmill.core.table import TableInput
from shardmill.engine.forgotten import forgotten_files
from shardmill.engine.state import load_fitted
from shardmill.errors import BadInput, readable
from shardmill.options.ctr import CtrOptions
from shardmill.plugins.jobs.ctr.built_in import DECISIONS, SAVED_RECIPE
from shardmill.plugins.jobs.ctr.loading import load_recipe
from shardmill.recipe.model import Recipe
from shardmill.stages.inputs import list_inputs
from shardmill.stages.run import Run
from shardmill.storage import store
from shardmill.storage.store import FileRef

NAMED_DECISIONS = 8
_SEAL = b"# Edit this file and run again. Once it is edited, it is never replaced. Checksum: "
_EXAMPLE = re.compile(r""", such as (['"])(?:\\.|(?!\1).)*\1""")
_ASKS_FOR_EDIT = re.compile(r"the recipe|its ops|`type:")
_OTHER_COLUMNS = re.compile(r"has no column|expected \d+ fields|expected the label")


class Choice(NamedTuple):
    """A recipe, and if it was proposed, what it does with each column."""

    recipe: Recipe
    decisions: Sequence[dict[str, str]] = ()
    is_default: bool = False
    # The inputs, if they had to be listed.
    files: Sequence[FileRef] = ()


def saved_recipe_uri(run: Run) -> str:
    """Where an output keeps the recipe that was proposed for it."""
    return store.join(run.workspace.root, SAVED_RECIPE)


def list_tables(run: Run, options: CtrOptions, reading: TableInput) -> list[FileRef]:
    """A run's input files, without the saved recipe: the output may be their folder."""
    files = list_inputs(run, options, reading)
    return [file for file in files if file.uri != saved_recipe_uri(run)] or files


def choose_recipe(run: Run, options: CtrOptions, published: Manifest | None) -> Choice:
    """The recipe for a run with neither `recipe` nor `fitted`. `published` is what it adds to."""
    uri = saved_recipe_uri(run)
    saved = store.read_bytes(uri) if store.exists(uri) else None
    is_criteo = not published or published.details.get("recipe", {}).get("name") == "criteo"
    if not options.label and is_criteo:
        return Choice(load_recipe("criteo"), is_default=True)
    if saved is not None and not _is_unedited(saved):
        run.info(f"Using {uri} as you have edited it. For a new proposal, delete it.")
        return Choice(_with_labels(load_recipe(uri), options.label, uri))
    if published:
        recipe = load_fitted(run.workspace.root, published).recipe
        recipe = _with_labels(recipe, options.label, f"The recipe of {run.workspace.root}")
        return Choice(recipe, published.details.get(DECISIONS, ()))
    # Here, so that a run with a recipe does not wait for its import.
    from shardmill.plugins.jobs.ctr.proposal import propose

    files = list_tables(run, options, options.table_input())
    proposal = propose(
        files, options.table_input(), options.label, options.format, appends=options.append
    )
    for doubt in proposal.doubts:
        run.note(doubt)
    uses = (f"{each['column']}: {each['use']}" for each in proposal.decisions[:NAMED_DECISIONS])
    more = len(proposal.decisions) - NAMED_DECISIONS
    listed = "; ".join([*uses, *([f"and {more:,} more"] if more > 0 else [])])
    run.page.log(readable(f"Proposed a recipe, which is saved as {uri}. {listed}."))
    for remark in filter(None, (proposal.about_split, proposal.about_past)):
        run.info(remark)
    decisions, written = proposal.decisions, proposal.text
    if (present := run.workspace.published()) and forgotten_files(present.files):
        decisions = [each | {"why": without_examples(each["why"])} for each in decisions]
        written = without_examples(written)
    text = readable(written).encode() + b"\n"
    if saved != _sealed(text):
        run.workspace.write_durably(uri, _sealed(text))
    return Choice(load_recipe(uri), decisions, files=files)


def without_examples(text: str) -> str:
    """What a proposal says of some columns, without the values that it quotes."""
    return _EXAMPLE.sub("", text)


def remove_if_unedited(uri: str) -> None:
    """Remove a saved recipe that can be proposed again."""
    if _is_unedited(store.read_bytes(uri)):
        store.remove(uri)


def withhold_examples(run: Run) -> None:
    """Take the quoted values out of the saved recipe's comments. It stays edited or unedited."""
    uri = saved_recipe_uri(run)
    if store.exists(uri):
        saved = store.read_bytes(uri)
        text = without_examples(saved.decode()).encode()
        text = _sealed(text.rpartition(_SEAL)[0]) if _is_unedited(saved) else text
        if text != saved:
            run.workspace.write_durably(uri, text)


@contextmanager
def explaining_choice(run: Run, *, is_default: bool, is_proposed: bool) -> Iterator[None]:
    """Add to a refusal which recipe the table was held to, if the user did not give one."""
    try:
        yield
    except BadInput as error:
        if is_proposed and _ASKS_FOR_EDIT.search(str(error)):
            raise BadInput(f"{error} The recipe is saved as {saved_recipe_uri(run)}.") from None
        if not is_default or not _OTHER_COLUMNS.search(str(error)):
            raise
        uri = saved_recipe_uri(run)
        saved = f" To use the saved one, give --recipe {uri}." if store.exists(uri) else ""
        raise BadInput(
            f"{error} No recipe was given, and the default is Criteo's. For your own table, name "
            f"its label with --label, or write a recipe with `shardmill recipe init`.{saved}"
        ) from None


def _with_labels(recipe: Recipe, labels: Sequence[str], source: str) -> Recipe:
    """The recipe, which must have the labels that were asked for, if any were."""
    own = [label.column or label.output_name for label in recipe.labels]
    if labels and {folded(bare(name)) for name in labels} != {folded(bare(name)) for name in own}:
        raise BadInput(
            f"{source} has the label {', '.join(own) or 'of no column'}, not {', '.join(labels)}. "
            "Give that label, or choose another output."
        )
    return recipe


def _sealed(text: bytes) -> bytes:
    return text + _SEAL + xxhash.xxh3_64_hexdigest(text).encode() + b"\n"


def _is_unedited(content: bytes) -> bool:
    return content == _sealed(content.rpartition(_SEAL)[0])
