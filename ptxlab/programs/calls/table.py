"""Declares the runtime's calls, and answers one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

from ptxlab.launch.plan import Steps
from ptxlab.programs.device import Device, Failure
from ptxlab.programs.kernels import Function
from ptxlab.programs.streams import Event
from ptxlab.programs.wire import BadAddress, Call

Int = int  # C's, of 32 bits; a plain `int` is a pointer or a `size_t`

Handler = TypeVar("Handler", bound=Callable[..., Any])


def function_at(device: Device, address: int) -> Function:
    if address not in device.functions:
        device.refuse("bad-handle", "is given a function that is not `__global__`", "InvalidDeviceFunction")
    return device.functions[address]


_READERS: dict[str, Callable[[Device, int], Any]] = {
    "int": lambda _, word: word,
    "Int": lambda _, word: (word + 2**31) % 2**32 - 2**31,
    "Stream": Device.stream,
    "Event": lambda device, word: device.behind(word, Event),
    "Function": function_at,
}


class _Entry(NamedTuple):
    handler: Callable[..., Any]
    readers: list[Callable[[Device, int], Any]]
    survives: bool


CALLS: dict[str, _Entry] = {}


def call(*names: str, survives: bool = False) -> Callable[[Handler], Handler]:
    """The annotations of a handler's parameters say how each word is read, and it may leave the last ones out.

    It returns nothing for `cudaSuccess`, or raises `Failure`. A name that ends in `[Async]` stands for two calls, of
    which the plain one takes the default stream for its last argument. One that `survives` outlasts a kernel's fault.
    """

    def declare(handler: Handler) -> Handler:
        readers = [_READERS[each.annotation] for each in list(inspect.signature(handler).parameters.values())[1:]]
        for name in names:
            CALLS[name.replace("[Async]", "Async")] = _Entry(handler, readers, survives)
            if name.endswith("[Async]"):
                plain = [*readers[:-1], lambda device, _: device.stream()]
                CALLS[name.removesuffix("[Async]")] = _Entry(handler, plain, survives)
        return handler

    return declare


def answer(device: Device, request: Call) -> Steps[None]:
    device.call, device.callback = request, (0, 0, 0)
    if (entry := CALLS.get(device.name)) is None:
        device.unsupported(f"`{device.name}`")
    try:
        if device.is_broken and not entry.survives:
            raise Failure(device.fault)
        try:
            value = entry.handler(
                device, *(read(device, w) for read, w in zip(entry.readers, request.words, strict=False))
            )
            if isinstance(value, Generator):
                value = yield from value
        except BadAddress as bad:
            where = "in device memory" if device.memory.find(bad.args[0]) else "no memory of the host's"
            device.refuse(
                "bad-pointer", f"is given the address {bad.args[0]:#x} for an argument or a result, which is {where}"
            )
    except Failure as failure:
        device.last_errors[request.thread] = failure.args[0]
        value = code_of(device, failure.args[0])
    device.wire.reply(value or 0, device.callback)


def code_of(device: Device, error: str | None) -> int:
    return device.abi.numbers["cudaError"][f"cudaError{error}"] if error else 0


def enumerator(device: Device, enum: str, prefix: str, value: int) -> str:
    """The name of an argument's value, less the prefix that all have."""
    if value not in device.abi.names[enum]:
        raise Failure("InvalidValue")
    return device.abi.names[enum][value].removeprefix(prefix)


def check_ordinal(*ordinals: int) -> None:
    if any(ordinals):
        raise Failure("InvalidDevice")
