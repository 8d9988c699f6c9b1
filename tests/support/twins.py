"""A faulty kernel and its mended twin in one text: `«bug¦mend»` where they differ, and `here` on the line to blame."""

import re
import warnings

import numpy as np

import ptxlab

SIGNATURE = "def k(y: s32[256], x: s32[256], flag: u32[4]):"


def twin(text, mended):
    """`text` is a whole kernel in PTX or CUDA C++, or the body of a builder kernel with `SIGNATURE`."""
    source = re.sub("«(.*?)¦(.*?)»", r"\2" if mended else r"\1", text)
    return source if source.startswith(".entry") or "__global__" in source else SIGNATURE + source


def blamed_line(source):
    return next(number for number, each in enumerate(source.split("\n"), 1) if each.endswith(" here"))


def findings(source, grid=2, block=64, **options):
    arrays = np.zeros(256, np.int32), np.arange(256, dtype=np.int32), np.zeros(4, np.uint32)
    kernel = ptxlab.compile(source, cuda=True, arch="sm_80") if "__global__" in source else ptxlab.compile(source)
    with warnings.catch_warnings(action="ignore", category=ptxlab.KernelWarning):
        try:
            return kernel.launch(*arrays, grid=grid, block=block, backend="sim", **options).findings
        except ptxlab.LaunchError as error:
            return error.findings
