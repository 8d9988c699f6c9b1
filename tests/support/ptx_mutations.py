"""Seeded mistakes in the table's forms, judged by ptxas and by our checker.

For a large run: `python -m tests.support.ptx_mutations COUNT [SEED]`.
"""

import random
import sys
from collections import defaultdict
from functools import cache

from ptxlab.ptx import table
from ptxlab.ptx.notation import TYPE_MODIFIERS
from ptxlab.ptx.types import TYPES
from tests.support.ptx_forms import REGISTER_TYPES, instruction_text, operands_for, our_error, ptxas_errors

_ODD_OPERANDS = (
    *("1", "0", "300", "1.5", "0f3F800000", "%tid.x", "%laneid", "%clock64", "%undeclared", "!%pred_1"),
    *("in_global", "in_shared+4", "in_global[1]", "in_param", "label", "%v2", "%v2.x", "%v4", "_", "{%b32_1}"),
    *("{%b32_1, %b32_2}", "[%u64_1]", "[%u64_1+4]", "[in_shared]", "[in_global+4]", "[%f64_1]", "[16]"),
)


@cache
def _examples():
    """By the help sentence, so that a form with thousands of spellings is picked no more often than another."""
    examples = defaultdict(list)
    for opcode, modifiers, signature in table.spellings():
        if opcode not in ("call", *table.TEXTURE_OPCODES) and signature.target <= 90:  # those are not held to it
            examples[signature.help].append((opcode, modifiers, signature))
    return list(examples.values())


@cache
def _words():
    return sorted({word for group in _examples() for _, modifiers, _ in group for word in modifiers} - TYPE_MODIFIERS)


def _change_modifiers(rng, opcode, modifiers):
    place = rng.randrange(len(modifiers) + 1)
    related = [word for _, other, _ in rng.choices(_related(opcode), k=4) for word in other]
    word = rng.choice(related if related and rng.random() < 0.6 else _words())
    choices = ([word], [word, *modifiers[place : place + 1]], [])
    modifiers[place : place + 1] = rng.choice(choices)


@cache
def _related(opcode):
    return [example for group in _examples() for example in group if example[0] == opcode]


def _change_type(rng, modifiers):
    places = [place for place, word in enumerate(modifiers) if word in TYPE_MODIFIERS]
    modifiers[(place := rng.choice(places or [len(modifiers)])) : place + 1] = [rng.choice(list(TYPES))]


def _change_register(rng, operands):
    place = rng.randrange(len(operands))
    register = f"%{rng.choice(REGISTER_TYPES)}_7"
    if operands[place].startswith("{"):
        elements = operands[place][1:-1].split(", ")
        everywhere, chosen = rng.random() < 0.5, rng.randrange(len(elements))
        elements = [register if everywhere or i == chosen else each for i, each in enumerate(elements)]
        register = f"{{{', '.join(elements)}}}"
    operands[place] = f"[{register}]" if operands[place].startswith("[") else register


def mutant(rng):
    opcode, modifiers, signature = rng.choice(rng.choice(_examples()))
    modifiers, operands = list(modifiers), operands_for(signature)
    kind = rng.choice(["type", "modifier", "order", "count", *(["register", "register", "odd"] if operands else [])])
    if kind == "type":
        _change_type(rng, modifiers)
    elif kind == "modifier":
        _change_modifiers(rng, opcode, modifiers)
    elif kind == "order":
        rng.shuffle(modifiers)
    elif kind == "count":
        operands = operands[:-1] if rng.random() < 0.5 else [*operands, rng.choice([*operands[-1:], "%b32_8"])]
    elif kind == "register":
        _change_register(rng, operands)
    else:
        operands[rng.randrange(len(operands))] = rng.choice(_ODD_OPERANDS)
    return instruction_text(opcode, modifiers, operands)


def compare(count, seed):
    """The number of distinct mutants, those that only we reject, and those that only ptxas rejects, with why."""
    rng = random.Random(seed)
    lines = list(dict.fromkeys(mutant(rng) for _ in range(count)))
    ours = {line: our_error(line) for line in lines}
    theirs = {}
    for start in range(0, len(lines), 300):
        batch = lines[start : start + 300]
        theirs |= {batch[index]: message for index, message in ptxas_errors(batch).items()}
    # Some mistakes show only when ptxas generates code, which is too slow to ask of every line.
    only_ours = [line for line in lines if ours[line] and line not in theirs]
    only_ours = {line: ours[line] for line in only_ours if not ptxas_errors([line], generate_code=True)}
    return len(lines), only_ours, {line: message for line, message in theirs.items() if not ours[line]}


if __name__ == "__main__":
    total, only_ours, only_theirs = compare(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
    for label, found in (("only we reject", only_ours), ("only ptxas rejects", only_theirs)):
        for line, message in sorted(found.items()):
            print(f"{label}: {line}  // {message}")
    agreement = 1 - (len(only_ours) + len(only_theirs)) / total
    print(f"{total} mutants, {agreement:.2%} agree; only we reject {len(only_ours)}, only ptxas {len(only_theirs)}")
