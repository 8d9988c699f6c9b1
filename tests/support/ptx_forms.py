"""Instructions made from the table's signatures, and ptxas's verdict on many of them in one call."""

import re
from dataclasses import replace
from functools import cache

from ptxlab.base.errors import CompileError
from ptxlab.ptx.checker import check
from ptxlab.ptx.header import lowest_version, target_number
from ptxlab.ptx.parser import parse, parse_statements
from tests.support.cuda_tools import run_ptxas

REGISTER_TYPES = (
    *("pred", "b8", "b16", "b32", "b64", "b128", "u8", "u16", "u32", "u64"),
    *("s8", "s16", "s32", "s64", "f16", "f16x2", "f32", "f64"),
)


def register_for(type_, number):
    return f"%{type_.name if type_.name in REGISTER_TYPES else f'b{type_.bits}'}_{number}"


def operand_for(slot, position):
    if slot.role == "address":
        axes = ", ".join(f"%{slot.type or 's32'}_{axis}" for axis in range(slot.coordinates))
        coordinates = f", {{{axes}}}" if axes else ""
        return "[%b32_9]" if slot.name == "tensor" else f"[%u64_9{coordinates}]"
    if slot.role == "label":
        return {"target": "label", "targets": "labels"}[slot.name]
    if slot.constant:
        return str(slot.values[-1] if slot.values else 8)
    names = [register_for(slot.type, 10 * position + element) for element in range(slot.count)]
    text = f"{{{', '.join(names)}}}" if slot.count > 1 or slot.braces else names[0]
    return f"{text}|%pred_9" if slot.second else text


def operands_for(signature):
    operands = [operand_for(slot, position) for position, slot in enumerate(signature.slots)]
    is_remote_arrival = signature.help.startswith("Arrives at an mbarrier in any block")
    return ["_", *operands[1:]] if is_remote_arrival else operands


def instruction_text(opcode, modifiers, operands):
    return f"{'.'.join((opcode, *modifiers))} {', '.join(operands)};"


def kernel_text(lines, target="sm_90", version=(9, 0)):
    """A kernel with registers of every type, in which `lines` start at line 2."""
    has = {"b128": target_number(target) >= 70 and version >= (8, 3), "f16x2": target_number(target) >= 53}
    types = [name for name in REGISTER_TYPES if has.get(name, True)]
    registers = " ".join(f".reg .{name} %{name}_<160>;" for name in types)
    labels = "labels: .branchtargets label;" if any("labels" in line for line in lines) and version >= (6, 0) else ""
    head = ".version {}.{} .target {} .address_size 64".format(*version, target)
    variables = " ".join(f".{space} .align 16 .b32 in_{space}[16];" for space in ("global", "const", "shared"))
    entry = f".entry k(.param .b64 in_param) {'.minperctamemory 4' * any('%perctamemory' in line for line in lines)} {{"
    entry += " .local .align 16 .b32 in_local[16]; .reg .v2 .b32 %v2; .reg .v4 .f32 %v4;"
    return "\n".join((f"{head} {variables} {entry} {registers} {labels}", *lines, "label: ret; }"))


def header_for(signature):
    target = f"sm_{signature.target}" + "a" * bool(getattr(signature, "last_target", None))
    return target, max(signature.version, lowest_version(target))


def ptxas_errors(lines, target="sm_90", version=(9, 0), generate_code=False):
    """What ptxas says against each line that it rejects, by the line's index."""
    arch = f"{'sm' if generate_code else 'compute'}_{target[3:] if target_number(target) > 75 else 75}"
    errors = {}
    while True:
        remaining = ["" if index in errors else line for index, line in enumerate(lines)]
        result = run_ptxas(kernel_text(remaining, target, version), arch, "-w")
        if result.returncode == 0:
            return errors
        assert any(remaining), result.stderr
        found = re.findall(r"(?:kernel.ptx, line |line ')(\d+)(?:; (?:error|fatal) *:|') (.*)", result.stderr)
        found = {int(number) - 2: message for number, message in reversed(found)}
        found = {index: text for index, text in found.items() if 0 <= index < len(lines) and remaining[index]}
        if not found and len(lines) == 1:
            return {0: result.stderr.partition("\n")[0] or "ptxas crashed"}
        if not found:  # no line is named, so look for it by halves
            half = len(lines) // 2
            found = ptxas_errors(remaining[:half], target, version, generate_code)
            second = ptxas_errors(remaining[half:], target, version, generate_code)
            found |= {half + index: text for index, text in second.items()}
            assert found, result.stderr
        errors |= found


def our_error(line, target="sm_90", version=(9, 0)):
    """What our parser or checker says against one line of `kernel_text`, or None."""
    module = _empty_kernel(target, version)
    try:
        entry = module.items[-1]
        entry = replace(entry, body=[*entry.body, *parse_statements(line)])
        check(replace(module, items=[*module.items[:-1], entry]))
    except CompileError as error:
        return error.message
    return None


@cache
def _empty_kernel(target, version):
    return parse(kernel_text(["// labels"], target, version))
