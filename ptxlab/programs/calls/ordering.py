"""Streams, events, and waiting."""

from __future__ import annotations

import struct
import time

from ptxlab.programs.calls.table import Int, call
from ptxlab.programs.device import Device, Failure
from ptxlab.programs.streams import Event, Stream, join

_NO_TIMING = 2
_HIGHEST_PRIORITY = -5


@call("cudaDeviceSynchronize", "cudaThreadSynchronize")
def synchronize(device: Device) -> None:
    device.wait_for_all()


@call("cudaStreamCreateWithPriority")
def create_with_priority(device: Device, out: int, flags: Int, priority: Int) -> None:
    name = device.name_in_source("")
    number = len(device.streams.all)
    name = f"stream `{name}`" if name and "[" not in name else f"stream {number}"
    stream = device.streams.create(name, flags, min(0, max(priority, _HIGHEST_PRIORITY)))
    device.give(out, device.new_handle(stream))


@call("cudaStreamCreateWithFlags")
def create_with_flags(device: Device, out: int, flags: Int) -> None:
    create_with_priority(device, out, flags, 0)


@call("cudaStreamCreate")
def create(device: Device, out: int) -> None:
    create_with_priority(device, out, 0, 0)


@call("cudaStreamDestroy")
def destroy(device: Device, handle: int) -> None:
    device.destroy(handle, Stream)


@call("cudaStreamSynchronize", "cudaStreamQuery")
def wait_for_stream(device: Device, stream: Stream) -> None:
    device.issue(stream)
    device.wait(stream.clock)


@call("cudaStreamWaitEvent")
def wait_in_stream(device: Device, stream: Stream, event: Event) -> None:
    device.issue(stream)
    join(stream.clock, event.clock)


@call("cudaStreamGetFlags")
def get_flags(device: Device, stream: Stream, out: int) -> None:
    device.give(out, stream.flags, 4)


@call("cudaStreamGetPriority")
def get_priority(device: Device, stream: Stream, out: int) -> None:
    device.give(out, stream.priority, 4)


@call("cudaStreamIsCapturing", "cudaStreamGetDevice")
def get_zero(device: Device, stream: Stream, out: int) -> None:
    device.give(out, 0, 4)


@call("cudaDeviceGetStreamPriorityRange")
def priority_range(device: Device, least: int, greatest: int) -> None:
    for out, priority in ((least, 0), (greatest, _HIGHEST_PRIORITY)):
        if out:
            device.give(out, priority, 4)


@call("cudaLaunchHostFunc")
def launch_host_function(device: Device, stream: Stream, function: int, data: int) -> None:
    wait_for_stream(device, stream)
    device.callback = function, data, 0


@call("cudaStreamAddCallback")
def add_callback(device: Device, stream: Stream, function: int, data: int) -> None:
    wait_for_stream(device, stream)
    device.callback = function, device.call.words[0], data


@call("cudaEventCreateWithFlags")
def create_event_with_flags(device: Device, out: int, flags: Int) -> None:
    device.give(out, device.new_handle(Event(flags)))


@call("cudaEventCreate")
def create_event(device: Device, out: int) -> None:
    create_event_with_flags(device, out, 0)


@call("cudaEventDestroy")
def destroy_event(device: Device, handle: int) -> None:
    device.destroy(handle, Event)


@call("cudaEventRecord", "cudaEventRecordWithFlags")
def record(device: Device, event: Event, stream: Stream) -> None:
    device.issue(stream)
    event.clock, event.seconds = dict(stream.clock), time.perf_counter() + device.seconds_saved


@call("cudaEventSynchronize", "cudaEventQuery")
def wait_for_event(device: Device, event: Event) -> None:
    device.wait(event.clock)


@call("cudaEventElapsedTime")
def elapsed(device: Device, out: int, start: Event, end: Event) -> None:
    if start.seconds is None or end.seconds is None or (start.flags | end.flags) & _NO_TIMING:
        raise Failure("InvalidResourceHandle")
    if any(device.streams.host.get(stream, 0) < tick for stream, tick in end.clock.items()):
        message = "nothing has waited for the second event, so a GPU may answer `cudaErrorNotReady`"
        device.find("unsynchronized", f"{message}; call `cudaEventSynchronize` first", "warning")
    device.report.measures_time = True
    device.write(out, struct.pack("<f", (end.seconds - start.seconds) * 1000))
