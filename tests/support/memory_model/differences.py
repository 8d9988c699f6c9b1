"""Where the race check is stricter than the manual on purpose. It is nowhere more lenient.

The oracle stays by the letter. Each difference edits a copy of the execution, and the oracle then judges that.
"""

from dataclasses import replace

from tests.support.memory_model.relations import data_races, unordered_conflicts


def fence_sc_order_does_not_count(operations):
    """It differs from run to run, so it would hide races."""
    for operation in operations:
        if operation.sem == "sc":
            operation.sem = "acq_rel"


def a_swap_that_changes_nothing_releases_nothing(operations):
    """A failed try at a lock must not hand on what its thread did before."""
    for operation in operations:
        while operation.reads_from is not None and operation.reads_from.futile:
            operation.reads_from = operation.reads_from.reads_from


_EDITS = (fence_sc_order_does_not_count, a_swap_that_changes_nothing_releases_nothing)


def _edited(operations, *differences):
    copies = {operation: replace(operation) for operation in operations}
    for copy in copies.values():
        copy.reads_from = copies.get(copy.reads_from)
        copy.follows, copy.copies = ([copies[each] for each in those] for those in (copy.follows, copy.copies))
    edited = list(copies.values())
    for difference in differences:
        difference(edited)
    return edited


def stricter_races(operations):
    """The races once the two differences above are made."""
    return data_races(_edited(operations, *_EDITS))


def unordered_volatile_pairs(operations):
    """They are morally strong. The check reports those that pass data, and not those that are a flag."""
    pairs = unordered_conflicts(_edited(operations, *_EDITS))
    return [(earlier, later) for earlier, later in pairs if earlier.volatile and later.volatile]
