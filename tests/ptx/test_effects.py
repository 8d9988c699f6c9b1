import pytest

from ptxlab.ptx import table
from ptxlab.ptx.effects import Action, effects_of


@pytest.mark.parametrize(
    ("spelling", "action", "space", "order", "scope", "proxy"),
    [
        ("ld.shared::cta.u32", "load", "shared", None, "gpu", "generic"),
        ("st.volatile.global.u32", "store", "global", "relaxed", "sys", "generic"),
        ("atom.add.u32", "atomic", None, "relaxed", "gpu", "generic"),
        ("red.release.cta.global.add.u32", "reduction", "global", "release", "cta", "generic"),
        ("membar.cta", "fence", None, "sc", "cta", "generic"),
        ("fence.gpu", "fence", None, "acq_rel", "gpu", "generic"),
        ("fence.proxy.async.global", "proxy_fence", "global", None, "gpu", "async"),
        ("mbarrier.arrive.expect_tx.shared.b64", "arrive", "shared", "release", "cta", "generic"),
        ("mbarrier.try_wait.parity.relaxed.cluster.b64", "await_phase", None, "relaxed", "cluster", "generic"),
        ("cp.async.ca.shared.global", "copy", "shared", None, "gpu", "generic"),
        ("cp.async.bulk.global.shared::cta.bulk_group", "start", "global", None, "gpu", "async"),
    ],
)
def test_modifiers_and_defaults(spelling, action, space, order, scope, proxy):
    opcode, *modifiers = spelling.split(".")
    does = effects_of(opcode, tuple(modifiers))
    assert (does.action, does.space, does.order, does.scope, does.proxy) == (action, space, order, scope, proxy)


def test_effects_agree_with_the_operands_of_every_form():
    for opcode, modifiers, signature in table.spellings():
        does, roles = effects_of(opcode, modifiers), [slot.role for slot in signature.slots]
        # These name a place without reading or writing what a kernel can store there.
        if does.action not in (Action.HINT, Action.PROXY_FENCE) and opcode not in ("createpolicy", "txq", "suq"):
            assert ("address" in roles) == (does.reads_memory or does.writes_memory), (opcode, modifiers)
        if roles[:1] in (["read"], ["write"]) and does.action is not Action.CALL:
            assert does.has_result == (roles[0] == "write"), (opcode, modifiers)
