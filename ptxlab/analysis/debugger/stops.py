"""Where source lines begin among a warp's steps."""

from __future__ import annotations

import numpy as np

from ptxlab.analysis.debugger.trace import Trace
from ptxlab.base.info import KernelInfo


def line_starts(trace: Trace, info: KernelInfo, lines: dict[int, int]) -> np.ndarray:
    """The steps at which the warp comes to a source line. `lines` has the source line of each PTX line.

    Each copy of an unrolled statement counts. Coming back to a statement from a helper that it called does not.
    """
    openings = {id(statement): line for line, statement in sorted(info.statements.items(), reverse=True)}
    firsts = set(openings.values())
    ptx_lines = [op.line for _, op in trace.sites]
    depths = [len(info.statements[each].calls) if each in info.statements else 0 for each in ptx_lines]
    visits = np.asarray(trace.visits)
    ptx_line = np.array(ptx_lines, np.int32)[visits]
    line = np.array([lines.get(each, 0) for each in ptx_lines], np.int32)[visits]
    depth = np.array(depths, np.int16)[visits]
    starts = np.ones(len(visits), bool)
    resumes = (depth[1:] < depth[:-1]) & (depth[1:] > 0)
    starts[1:] = (line[1:] != line[:-1]) & ~resumes
    if info.statements:
        starts[1:] |= np.isin(ptx_line[1:], list(firsts)) & (ptx_line[1:] != ptx_line[:-1])
    else:  # a loop on one line begins again at each jump back
        ranks = np.array([op.rank for _, op in trace.sites], np.int32)[visits]
        starts[1:] |= ranks[1:] <= ranks[:-1]
    return np.flatnonzero(starts)
