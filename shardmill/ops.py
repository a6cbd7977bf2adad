"""All that another package needs to add an op. See docs/plugins.md."""

from shardmill.errors import BadInput as BadInput
from shardmill.expressions.expr import Expr as Expr
from shardmill.expressions.expr import concat as concat
from shardmill.expressions.expr import where as where
from shardmill.recipe.op import Collector as Collector
from shardmill.recipe.op import Context as Context
from shardmill.recipe.op import FittedOp as FittedOp
from shardmill.recipe.op import IdSpace as IdSpace
from shardmill.recipe.op import Op as Op
from shardmill.recipe.op import State as State
from shardmill.recipe.op import Statistic as Statistic
from shardmill.recipe.op import TakesText as TakesText
from shardmill.recipe.op import Transform as Transform
from shardmill.recipe.statistics.numbers import Moments as Moments
from shardmill.recipe.statistics.numbers import Range as Range
from shardmill.recipe.statistics.tokens import TokenCounts as TokenCounts
from shardmill.recipe.vocabulary import VocabularyOp as VocabularyOp
from shardmill.tables.types import ColumnType as ColumnType
from shardmill.tables.types import Kind as Kind
