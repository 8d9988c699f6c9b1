"""A Numba kernel that raises. In a test's own file, pytest would rewrite its `assert`."""

from numba import cuda


@cuda.jit(device=True)
def halved(v):
    if v == 3:
        raise ValueError("odd")
    return v // 2


def guarded(y, x, step):
    i = cuda.grid(1)
    assert x[i] != 1, 'one, "ü"'  # asserted
    if x[i] == 2:
        raise IndexError  # raised
    y[i] = halved(x[i])  # passed on
    for _ in range(0, 2, step):  # by Numba
        y[i] += 1
    y[i] += 8 // (x[i] - 5)  # divided
