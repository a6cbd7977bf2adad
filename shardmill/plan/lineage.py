"""The lineage of a recipe's columns: which comes from which, by `derive` and `join`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from shardmill.recipe.model import Derive, Recipe
from shardmill.recipe.row_rules import Join


@dataclass(frozen=True)
class Column:
    """A column as one stage leaves it. Without a stage, it is the input's."""

    name: str
    # The stage's `place`.
    place: int | None = None
    # What it is derived from, or the keys that it is joined on.
    parents: tuple["Column", ...] = field(default=(), compare=False, repr=False)
    # For a joined column: its join's place in the recipe.
    join: int | None = None

    @cached_property
    def lineage(self) -> list["Column"]:
        """This column and all that it is made from, once each."""
        return [*dict.fromkeys([self, *(c for parent in self.parents for c in parent.lineage)])]

    @cached_property
    def sources(self) -> list["Column"]:
        """The input's and the joined columns that this one is derived from, or else itself."""
        if not self.parents or self.join is not None:
            return [self]
        return [*dict.fromkeys(each for parent in self.parents for each in parent.sources)]

    @property
    def source(self) -> "Column":
        """The first of `sources`. Only an expression can have several."""
        return self.sources[0]


class Stage(NamedTuple):
    """A derivation or a join, with the columns that it finds."""

    # Among all stages, and among the recipe's `derive` or its `join`.
    place: int
    number: int
    rule: Derive | Join
    reads: dict[str, Column]


class Lineage:
    """A recipe's derivations and joins in the order that they run, and the columns they make.

    Args:
        recipe: The recipe.
        derives_from_joins: Whether a derivation waits for the joins whose columns it reads.
        for_requests: Whether to leave out the ops on exploded columns. A request has one item in
            each row, and gives their results itself.
    """

    def __init__(
        self, recipe: Recipe, *, derives_from_joins: bool = True, for_requests: bool = False
    ) -> None:
        self.stages: list[Stage] = []
        # The key columns of each join, as it finds them.
        self.join_keys: list[tuple[Column, ...]] = []
        self.made: dict[str, Column] = {}
        given = set(recipe.explode.columns if recipe.explode and for_requests else ())
        for place, (number, rule) in enumerate(_in_order(recipe, derives_from_joins)):
            if isinstance(rule, Derive) and rule.column in given:
                given.add(rule.result)
                continue
            reads = {name: self[name] for name in _reads(rule)}
            self.stages.append(Stage(place, number, rule, reads))
            if isinstance(rule, Derive):
                self.made[rule.result] = Column(rule.result, place, tuple(reads.values()))
            else:
                keys = tuple(reads[key] for key in rule.keys)
                self.made |= {name: Column(name, place, keys, number) for name in rule.columns}
                self.join_keys.append(keys)
        self._by_place = {stage.place: stage for stage in self.stages}

    def __getitem__(self, name: str) -> Column:
        """The column that a feature gets by this name."""
        return self.made.get(name) or Column(name)

    def stage_of(self, column: Column) -> Stage | None:
        """The stage that makes a column, unless it is the input's."""
        return None if column.place is None else self._by_place[column.place]

    def stages_for(self, names: Iterable[str]) -> list[Stage]:
        """The stages that some columns need."""
        places = {each.place for name in names for each in self[name].lineage}
        return [stage for stage in self.stages if stage.place in places]

    def derivations_of(self, column: Column) -> list[Stage]:
        """The stages that lead to a column from its sources."""
        before = {each for source in column.sources for each in source.lineage}
        places = {each.place for each in column.lineage if each not in before}
        return [stage for stage in self.stages if stage.place in places]

    def inputs_of(self, columns: Iterable[str | Column]) -> list[str]:
        """The input's columns that some columns are derived from. A join's keys do not count."""
        found = (self[each] if isinstance(each, str) else each for each in columns)
        sources = (source for column in found for source in column.sources)
        return [*dict.fromkeys(source.name for source in sources if source.join is None)]

    def following(self, *names: str) -> set[str]:
        """Some columns, and those that are derived from them or joined by them."""
        made = (c for c in self.made.values() if any(each.name in names for each in c.lineage))
        return {*names, *(column.name for column in made)}


def _reads(rule: Derive | Join) -> tuple[str, ...]:
    return rule.reads if isinstance(rule, Derive) else rule.keys


def _in_order(recipe: Recipe, derives_from_joins: bool) -> Iterator[tuple[int, Derive | Join]]:
    """The derivations and joins, with their numbers. A derivation comes as early as it can."""
    waiting = list(enumerate(recipe.derive))
    for number, join in enumerate(recipe.join):
        to_come = {name for each in recipe.join[number:] for name in each.columns}
        # A column that a join needs is derived before it, from what the input has by that name.
        needed = {*join.keys, *([recipe.time.column] if recipe.time and join.as_of else ())}
        urgent = set()
        for at, rule in reversed(waiting):
            if rule.result in needed:
                urgent.add(at)
                needed.update(rule.reads)
        later: list[tuple[int, Derive]] = []
        for at, rule in waiting:
            is_blocked = not to_come.isdisjoint(rule.reads) or any(
                other.result in (*rule.reads, rule.result) or rule.result in other.reads
                for _, other in later
            )
            if derives_from_joins and is_blocked and at not in urgent:
                later.append((at, rule))
            else:
                yield at, rule
        waiting = later
        yield number, join
    yield from waiting
