"""The clocks against reachability in a graph that is built from CUDA's rules for streams."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ptxlab.programs.memory import Allocation, _room
from ptxlab.programs.streams import Streams, Touch, join

NON_BLOCKING = {3, 4}  # stream 0 is the default one
STREAM = st.integers(0, 4)
STEP = st.one_of(
    st.tuples(st.sampled_from(["load", "store", "atomic"]), STREAM, st.sets(st.integers(0, 5), min_size=1)),
    st.tuples(st.sampled_from(["record", "wait", "synchronize", "await"]), STREAM, st.integers(0, 1)),
)


def races_by_graph(steps):
    before, recorded, awaited, raced = [], {}, set(), []
    for now, (what, stream, detail) in enumerate(steps):
        direct = set(awaited)
        for then, (other_what, other, _) in enumerate(steps[:now]):
            linked = other == stream or (0 in (other, stream) and not {other, stream} & NON_BLOCKING)
            if linked and other_what != "await":
                direct.add(then)
        if what == "wait" and detail in recorded:
            direct.add(recorded[detail])
        before.append(direct.union(*(before[each] for each in direct)))
        if what == "record":
            recorded[detail] = now
        elif what == "synchronize" or (what == "await" and detail in recorded):
            awaited.add(now if what == "synchronize" else recorded[detail])
        elif isinstance(detail, set):
            rivals = (
                each for then, each in enumerate(steps[:now]) if then not in before[now] and isinstance(each[2], set)
            )
            raced.append(any(each[2] & detail and ("store" in (what, each[0]) or what != each[0]) for each in rivals))
    return raced


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(STEP, min_size=4, max_size=14))
def test_two_touches_race_exactly_when_no_path_joins_them(steps):
    streams, events, raced = Streams(), {}, []
    for number in range(1, 5):
        streams.create(str(number), number in NON_BLOCKING)
    memory = Allocation("device", 0, 6, "x", None, np.zeros(6, np.uint8))
    for what, number, detail in steps:
        stream = streams.all[number]
        if what == "await":
            join(streams.host, events.get(detail, {}))
            continue
        work = streams.issue(stream, what, None)
        if what == "record":
            events[detail] = dict(stream.clock)
        elif what == "wait":
            join(stream.clock, events.get(detail, {}))
        elif what == "synchronize":
            join(streams.host, stream.clock)
        else:
            raced.append(streams.note(memory, Touch.of(work, what, np.isin(range(6), list(detail)))) is not None)
    assert raced == races_by_graph(steps)


@settings(derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 15)), st.integers(0, 16), st.integers(1, 4))
def test_addresses_wrap_round_to_the_first_free_room(taken, start, size):
    free = [at for at in range(17 - size) if not taken & set(range(at, at + size))]
    expected = next((at for at in free if at >= start), next(iter(free), None))
    assert _room(start, size, [(at, 1) for at in taken], 0, 16, 1) == expected
