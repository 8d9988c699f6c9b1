"""How to try each family of instructions so that the manual defines the result, and which cannot be tried so."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from ptxlab.gpu.comparison.forms import BLOCK, Form, Writer, all_forms, operand, type_of
from ptxlab.ptx.effects import Action, effects_of
from ptxlab.ptx.header import Version
from ptxlab.ptx.signature import Slot
from ptxlab.ptx.types import TYPES

_Tile = tuple[str, str, str, str | None]

_U32 = TYPES["u32"]

_LEFT_OUT = {
    "needs a texture or a surface; whole kernels run it": "tex tld4 txq suld sust suq",
    "has no result of its own; the examples and random kernels run it": "bra brx call ret exit cvta",
    "stops the kernel, or is for a debugger or profiler": "trap brkpt pmevent",
    "has a result that is opaque or undefined": "createpolicy discard elect alloca stacksave stackrestore",
}
_OF_CLUSTERS = ("mapa", "getctarank", "clusterlaunchcontrol", "tensormap")
_OF_BULK_COPIES = {"bulk", "tensormap", "tensormap::generic"}
_FLAVOURS = {
    ("fns", "base"): "lane",
    ("shfl", "clamp"): "clamp",
}


def _registers(writer: Writer, form: Form) -> None:
    def flavour(slot: Slot) -> str:
        if form.is_approximate:
            return "tame"
        if form.opcode in ("div", "rem") and slot.name == "b" and type_of(slot).is_integer:
            return "nonzero"
        if form.opcode == "mma" and type_of(form.signature.slots[0]).name != "s32":
            return "whole fp8" if type_of(slot).name == "b32" else "whole"
        return _FLAVOURS.get((form.opcode, slot.name), "edges")

    # A borrow is set and read by subtractions, and a carry by additions.
    family = "sub" if form.opcode.startswith("sub") else "add"
    if form.opcode in ("addc", "subc", "madc"):
        a, b = writer.load(_U32, 2, "carry")
        writer.emit(f"{family}.cc.u32 {writer.register(32)}, {b}, {a}")
    writer.instruction(form, {"mask": "-1"} if "sync" in form.modifiers else {}, flavour)
    if "cc" in form.modifiers:
        carry = writer.register(32)
        writer.emit(f"{family}c.u32 {carry}, 0, 0")
        writer.store(_U32, [carry])


def _policy(writer: Writer, form: Form) -> dict[str, str]:
    if "L2::cache_hint" not in form.modifiers:
        return {}
    policy = writer.register(64)
    writer.emit(f"createpolicy.fractional.L2::evict_last.b64 {policy}")
    return {"policy": policy}


def _memory(writer: Writer, form: Form) -> None:
    """The form works on a cell of edge values, and if it may change them, the cell is a result too."""
    (slot,) = (slot for slot in form.signature.slots if slot.role == "address")
    type_name, reads_only = slot.type.name if slot.type else "b32", not form.opcode.startswith(("st", "atom", "red"))
    space, source = form.space, writer.input(type_name)
    if form.opcode.endswith("matrix"):
        space = "shared"
    if space in ("const", "param"):
        address = {"const": "[constants]", "param": "[blob]"}[space]
    elif space in ("shared", "local"):
        writer.copy(space, f"%{space}", "global", f"%in+{source}")
        address = _cell(writer, form, space)
    elif form.opcode in ("ldu", "prefetchu", "applypriority"):  # one address for all threads, at a cache line's start
        address = writer.address(form, "%in0", source + 3 * 128)
    elif reads_only:
        address = writer.address(form, "%in", source)
    else:
        target = writer.output(type_name)
        writer.copy("global", f"%out+{target}", "global", f"%in+{source}")
        address = writer.address(form, "%out", target)
    whole_warp = ["bar.warp.sync -1"] * form.opcode.endswith("matrix")
    writer.emit(*whole_warp)
    writer.instruction(form, {slot.name: address, **_policy(writer, form)})
    writer.emit(*whole_warp)
    if space in ("shared", "local") and not reads_only:
        writer.copy("global", f"%out+{writer.output(type_name)}", space, f"%{space}")


def _cell(writer: Writer, form: Form, space: str = "shared") -> str:
    if form.space != "generic":
        return f"[%{space}]"
    generic = writer.register(64)
    writer.emit(f"cvta.{space}.u64 {generic}, %{space}")
    return f"[{generic}]"


def _is_space(writer: Writer, form: Form) -> None:
    for space, base in {"global": "%in", "shared": "%shared", "local": "%local"}.items():
        generic = writer.register(64)
        writer.emit(f"cvta.{space}.u64 {generic}, {base}")
        writer.instruction(form, {"a": generic})


def _copy(writer: Writer, form: Form) -> None:
    writer.copy("shared", "%shared", "global", f"%in+{writer.input('b32')}")
    given = {"to": "[%shared]", "from": f"[%in+{writer.input('b32')}]", "read": "3", "groups": "0"}
    writer.instruction(form, given | _policy(writer, form))
    writer.emit("cp.async.wait_all")
    writer.copy("global", f"%out+{writer.output('b32')}", "shared", "%shared")


def _barrier(writer: Writer, form: Form) -> None:
    writer.instruction(form, {"barrier": "1", "threads": str(BLOCK), "mask": "-1", "time": "10"})
    writer.emit("bar.sync 0")


def _mbarrier(writer: Writer, form: Form) -> None:
    """Each thread has a barrier of its own, and records whether its phase has ended after each further arrival."""
    action, token = form.modifiers[0], writer.register(64)
    if action.endswith("_wait"):
        writer.emit("mbarrier.init.shared.b64 [%shared], 1", f"mbarrier.arrive.shared.b64 {token}, [%shared]")
    elif action != "init":
        writer.emit("mbarrier.init.shared.b64 [%shared], 4")
        writer.emit(f"mbarrier.arrive.noComplete.shared.b64 {token}, [%shared], 1")
    given = {"a": _cell(writer, form), "token": token, "count": "2" if action == "init" else "1", "parity": "0"}
    given |= {"bytes": "0", "time": "10"}
    if action.startswith("arrive"):  # another block's barrier gives no token
        given["d"] = "_" if "shared::cluster" in form.modifiers else token
    writer.instruction(form, given)
    if action == "inval":
        return
    for _ in range(0 if action.endswith("_wait") else 2):
        ended = writer.register(1)
        writer.emit(f"mbarrier.arrive.shared.b64 {token}, [%shared]")
        writer.emit(f"mbarrier.test_wait.parity.shared.b64 {ended}, [%shared], 0")
        writer.store(TYPES["pred"], [ended])
    writer.emit("mbarrier.inval.shared.b64 [%shared]")


def _tile(form: Form) -> _Tile:
    """What a wmma load or store moves: the matrix, its shape, its type, and for A and B its layout."""
    _, matrix, _, _, layout, shape, *_, type_name = form.modifiers
    return matrix, shape, type_name, layout if matrix in "ab" else None


def _tiles(product: Form) -> tuple[_Tile, ...]:
    _, _, _, a_layout, b_layout, shape, *rest = product.modifiers
    names = [word for word in rest if word in TYPES]
    d, a, b, c = names if len(names) == 4 else (names[0], "f16", "f16", names[1])
    return ("a", shape, a, a_layout), ("b", shape, b, b_layout), ("c", shape, c, None), ("d", shape, d, None)


@functools.cache
def _wmma_partners() -> tuple[dict[_Tile, Form], dict[_Tile, Form]]:
    """For each tile, the plainest form that moves it and a product that uses it."""
    movers: dict[_Tile, Form] = {}
    products: dict[_Tile, Form] = {}
    for form in all_forms():
        if form.opcode == "wmma" and form.modifiers[0] == "mma":
            products = dict.fromkeys(_tiles(form), form) | products
        elif form.opcode == "wmma" and form.space == "generic":
            movers.setdefault(_tile(form), form)
    return movers, products


def _wmma(writer: Writer, form: Form) -> None:
    """Which lane holds which element is not defined, so each form is tried in a whole load, multiply and store."""
    movers, products = _wmma_partners()
    product = form
    if form.modifiers[0] != "mma":
        product, movers = products[_tile(form)], movers | {_tile(form): form}
    steps, fragments = [], {}
    for tile in _tiles(product):
        mover, (matrix, _, type_name, _) = movers[tile], tile
        (slot,) = (slot for slot in mover.signature.slots if slot.count > 1 or slot.braces)
        fragments[matrix] = operand(slot, [writer.register(type_of(slot).bits) for _ in range(slot.count)])
        flavour = "edges" if type_name in ("u8", "s8", "s32") else "whole"
        start = writer.output(type_name) if matrix == "d" else writer.input(type_name, flavour)
        base = "%out" if matrix == "d" else "%in"
        if mover.space == "shared":
            writer.copy("shared", "%shared", "global", f"{base}+{start}")
        address = "[%shared0]" if mover.space == "shared" else writer.address(mover, f"{base}0", start)
        steps.append((mover, {slot.name: fragments[matrix], "a": address, "stride": "32"}))
    steps.insert(3, (product, fragments))
    label = f"after_{len(writer.cases)}"
    writer.emit("bar.sync 0", f"@%later_warp bra {label}")
    for step, given in steps:
        writer.instruction(step, given)
    writer.lines.append(f"{label}:")
    writer.emit("bar.sync 0")
    if mover.space == "shared":
        writer.copy("global", f"%out+{start}", "shared", "%shared")


_RECIPES = {
    **dict.fromkeys(("shfl", "vote", "match", "redux", "activemask"), _registers),
    **dict.fromkeys(("ld", "ldu", "st", "atom", "red", "ldmatrix", "stmatrix"), _memory),
    **dict.fromkeys(("prefetch", "prefetchu", "applypriority"), _memory),
    **dict.fromkeys(("bar", "barrier", "membar", "fence", "nanosleep"), _barrier),
    "isspacep": _is_space,
    "cp": _copy,
    "mbarrier": _mbarrier,
    "wmma": _wmma,
}


def why_left_out(form: Form) -> str | None:
    for reason, opcodes in _LEFT_OUT.items():
        if form.opcode in opcodes.split():
            return reason
    if form.opcode in ("shfl", "vote") and "sync" not in form.modifiers:
        return "was dropped from sm_70"
    if "param::func" in form.modifiers or (form.opcode == "st" and form.space == "param"):
        return "works only in a call"
    does = effects_of(form.opcode, form.modifiers)
    if (
        form.opcode in _OF_CLUSTERS
        or does.unit
        or does.action in (Action.CLUSTER_ARRIVE, Action.CLUSTER_WAIT)
        or not _OF_BULK_COPIES.isdisjoint(form.modifiers)
    ):
        return "needs a cluster or a tensor map; whole kernels run it"
    if form.opcode == "cp" and "mbarrier" in form.modifiers:
        return "takes effect at a time that is not defined"
    if form.opcode == "griddepcontrol" or "oob" in form.modifiers:
        return "works only with other launches, or with tensor copies"
    return None


def triable(forms: Iterable[Form], capability: int, version: Version) -> list[Form]:
    """Those of `forms` that can be tried on this GPU and driver."""
    fitting = (form for form in forms if form.signature.target <= capability and form.signature.version <= version)
    return [form for form in fitting if why_left_out(form) is None]


def write(writer: Writer, form: Form) -> None:
    _RECIPES.get(form.opcode, _registers)(writer, form)
