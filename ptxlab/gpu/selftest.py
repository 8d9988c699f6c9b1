"""One small launch that a GPU must get right before it is trusted with a user's kernel."""

from __future__ import annotations

import numpy as np

from ptxlab.base.errors import BackendError, Error
from ptxlab.gpu import contained
from ptxlab.gpu.job import Call, DeviceInfo
from ptxlab.launch.plan import Buffer, Pointer, finish

ENTRY = "ptxlab_self_test"

_PTX = f"""
.version 6.3
.target sm_75
.address_size 64
.visible .entry {ENTRY}(.param .u32 step, .param .u64 y)
{{
    .reg .b32 %r<3>;
    .reg .b64 %rd<3>;
    ld.param.u32 %r1, [step];
    ld.param.u64 %rd1, [y];
    cvta.to.global.u64 %rd2, %rd1;
    ld.global.u32 %r2, [%rd2];
    add.u32 %r2, %r2, %r1;
    st.global.u32 [%rd2], %r2;
    ret;
}}
"""
_SECONDS = 30.0  # a class may be sharing the GPU


def require_working(device: DeviceInfo) -> None:
    """A context alone proves little: a container can have one, and lack the driver's PTX compiler."""
    y = np.array([40], np.uint32)
    call = Call(_PTX, ENTRY, (1, 1, 1), (1, 1, 1), 0, [np.uint32(2).tobytes(), Pointer("y", 0, 0, y.dtype, y.shape)])
    try:
        (after,) = finish(contained.execute(call, [Buffer(y.view(np.uint8))], device.ordinal, _SECONDS)).buffers
    except Error as error:
        raise BackendError(f"a trial launch on the {device.name} failed: {error}") from None
    if after is None or after.view(np.uint32)[0] != 42:
        raise BackendError(f"a trial launch on the {device.name} gave a wrong result")
