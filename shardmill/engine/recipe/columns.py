"""Which of a recipe's columns comes from which, by `derive` and `join`."""

from collections.abc import Iterable
from dataclasses import dataclass

from shardmill.engine.recipe.model import Derive, Recipe
from shardmill.engine.recipe.row_rules import Join

Rule = Derive | Join


@dataclass(frozen=True)
class Column:
    """A column as one rule leaves it. Without a rule, it is the input's."""

    name: str
    # The rule's place in `Columns.rules`.
    place: int | None = None
    parents: tuple["Column", ...] = ()
    # For a joined column: its join's place in the recipe.
    join: int | None = None

    @property
    def lineage(self) -> list["Column"]:
        """This column and all that it is made from."""
        return [self, *(each for parent in self.parents for each in parent.lineage)]

    @property
    def source(self) -> "Column":
        """The input's or the joined column that this one is derived from, or else itself."""
        return self.parents[0].source if self.parents and self.join is None else self


class Columns:
    """A recipe's derivations and joins in the order that they run, and the columns they make."""

    def __init__(self, recipe: Recipe, derivations: Iterable[Derive] | None = None) -> None:
        self.rules: list[Rule] = [
            *(recipe.derive if derivations is None else derivations),
            *recipe.join,
        ]
        # The key columns of each join, as it finds them.
        self.join_keys: list[tuple[Column, ...]] = []
        self.made: dict[str, Column] = {}
        for place, rule in enumerate(self.rules):
            if isinstance(rule, Derive):
                self.made[rule.result] = Column(rule.result, place, (self[rule.column],))
            else:
                keys, join = tuple(self[key] for key in rule.keys), len(self.join_keys)
                self.made |= {name: Column(name, place, keys, join) for name in rule.columns}
                self.join_keys.append(keys)

    def __getitem__(self, name: str) -> Column:
        """The column that a feature gets by this name."""
        return self.made.get(name) or Column(name)

    def derivations_of(self, column: Column) -> list[Derive]:
        """The rules that lead to a column from its source."""
        if column.place is None or not isinstance(rule := self.rules[column.place], Derive):
            return []
        return [*self.derivations_of(column.parents[0]), rule]

    def following(self, *names: str) -> set[str]:
        """Some columns, and those that are derived from them or joined by them."""
        made = (c for c in self.made.values() if any(each.name in names for each in c.lineage))
        return {*names, *(column.name for column in made)}
