"""The semantics and scope of an instruction, from its text and the defaults that the manual gives for it."""

_SEMANTICS = ("weak", "relaxed", "acquire", "release", "acq_rel", "sc")
_SCOPES = {"cta": "cta", "cluster": "cluster", "gpu": "gpu", "gl": "gpu", "sys": "sys"}
_WEAK = ("ld", "ldu", "st", "ldmatrix", "stmatrix", "wmma", "cp")


def _defaults(opcode, modifiers):
    if opcode in ("atom", "red"):
        return "relaxed", "gpu"
    if opcode in ("fence", "membar"):
        return "sc" if opcode == "membar" else "acq_rel", None
    if opcode == "mbarrier" and {"arrive", "arrive_drop"} & modifiers:
        return "release", "cta"
    if opcode == "mbarrier" and {"test_wait", "try_wait"} & modifiers:
        return "acquire", "cta"
    if {"expect_tx", "complete_tx", "mbarrier"} & modifiers:
        return "relaxed", "cta"
    if "volatile" in modifiers:
        return "relaxed", "sys"
    if (opcode in _WEAK and "bulk" not in modifiers) or "init" in modifiers or "inval" in modifiers:
        return "weak", None
    raise NotImplementedError(f"the oracle does not know what `{opcode}` means for memory")


def meaning(instruction):
    """Fields of an `Operation`.

    Every access known here goes through the generic proxy, so all of base causality order is proxy-preserved (8.9.5).
    The instructions of other proxies are refused.
    """
    modifiers = instruction.modifiers
    sem, scope = _defaults(instruction.opcode, set(modifiers))
    return {
        "sem": next((each for each in modifiers if each in _SEMANTICS), sem),
        "scope": next((_SCOPES[each] for each in modifiers if each in _SCOPES), scope),
        "volatile": "volatile" in modifiers,
    }


def is_memory_fence(instruction):
    """Proxy fences and those restricted to `mbarrier.init` or to a cluster's shared memory order nothing here."""
    restricted = any(each.startswith(("proxy", "mbarrier_init", "sync_restrict")) for each in instruction.modifiers)
    return instruction.opcode in ("fence", "membar") and not restricted
