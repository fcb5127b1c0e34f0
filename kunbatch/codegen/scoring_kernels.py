"""Lists the scorer's kernels. Like the precompiled operators, they depend only on the precision."""

from __future__ import annotations

from typing import NamedTuple

from kunbatch.codegen.operator_kernels import with_operands
from kunbatch.codegen.render import with_precision


class ScoringKernel(NamedTuple):
    """A kernel that is written out in a header, which also describes its operands."""

    header: str
    function: str
    operands: int

    def source(self, precision: str) -> str:
        text = f'#include "{self.header}"\n\nTHREAD_BLOCK_KERNEL({self.function})\n'
        return with_operands(self.operands, with_precision(precision, text))


RANK_MEMBERS = ScoringKernel("member_ranks.h", "rank_members", 1)
SCORE = ScoringKernel("score.h", "score", 5)
QUANTILE_MEANS = ScoringKernel("quantiles.h", "quantile_means", 4)
TURNOVER = ScoringKernel("quantiles.h", "turnover", 6)
TRADE = ScoringKernel("portfolio.h", "trade", 11)
SCORING_KERNELS = (RANK_MEMBERS, SCORE, QUANTILE_MEANS, TURNOVER, TRADE)
