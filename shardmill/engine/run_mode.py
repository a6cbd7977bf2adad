"""How a plan is run, which decides the row rules that apply."""

from dataclasses import dataclass

from shardmill.engine.blocks.store import BlockStore


@dataclass(frozen=True)
class RunMode:
    """How a plan is run: to fit, to transform later rows, or to serve. It picks the row rules."""

    # Explode, filter and read labels. A request is one row as it stands.
    filters: bool = True
    # Split, down-sample and shuffle. Test data and requests keep their rows, in order.
    samples: bool = True
    # Whether the state was learnt from these very training rows.
    in_fit: bool = True
    # The steps that were, though the rest was not: those of features that were added later.
    in_fit_steps: tuple[str, ...] = ()
    max_bad_rows: int = 0
    # Keep the events as they happened: none is dropped for its past, down-sampled or made up.
    events: bool = False
    # Refuse a list that `pad_to` would cut. The recipe was proposed, so nobody asked for that.
    whole_lists: bool = False
    # The hour of the dataset's latest rows, from which a split's `latest` counts back.
    last_hour: int | None = None
    # Where the first pass keeps what it has parsed, for the others. No result depends on it.
    store: BlockStore | None = None

    @property
    def cache_identity(self) -> object:
        return vars(self)
