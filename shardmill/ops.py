"""All that another package needs to add an op. See docs/plugins.md."""

from shardmill.core.errors import BadInput as BadInput
from shardmill.engine.op import Collector as Collector
from shardmill.engine.op import Context as Context
from shardmill.engine.op import FittedOp as FittedOp
from shardmill.engine.op import IdSpace as IdSpace
from shardmill.engine.op import Op as Op
from shardmill.engine.op import State as State
from shardmill.engine.op import Statistic as Statistic
from shardmill.engine.op import TakesText as TakesText
from shardmill.engine.op import Transform as Transform
from shardmill.engine.statistics.numbers import Moments as Moments
from shardmill.engine.statistics.numbers import Range as Range
from shardmill.engine.statistics.tokens import TokenCounts as TokenCounts
from shardmill.engine.types import ColumnType as ColumnType
from shardmill.engine.types import Kind as Kind
from shardmill.engine.vocabulary import VocabularyOp as VocabularyOp
from shardmill.plan.expr import Expr as Expr
from shardmill.plan.expr import concat as concat
from shardmill.plan.expr import where as where
