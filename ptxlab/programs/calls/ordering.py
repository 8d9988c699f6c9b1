"""Streams, events, and waiting."""

from __future__ import annotations

import struct
import time

from ptxlab.programs.calls.table import Int, call
from ptxlab.programs.device import Device, Failure
from ptxlab.programs.graphs import Capture
from ptxlab.programs.streams import Event, Stream, join

_NO_TIMING = 2
_HIGHEST_PRIORITY = -5
_NOTHING_RUNS = "waits for work that is only being recorded; wait after `cudaGraphLaunch`"


@call("cudaDeviceSynchronize", "cudaThreadSynchronize")
def synchronize(device: Device) -> None:
    for capture in device.captures:
        device.spoil(capture, _NOTHING_RUNS)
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
    if capture := device.capture_of(stream):
        device.spoil(capture, _NOTHING_RUNS)
    _catch_up(device, stream)


def _catch_up(device: Device, stream: Stream) -> None:
    device.issue(stream)
    device.wait(stream.clock)


@call("cudaStreamWaitEvent")
def wait_in_stream(device: Device, stream: Stream, event: Event, flags: Int) -> None:
    if flags and device.capture_of(stream):
        device.unsupported("`cudaEventWaitExternal`")
    own, events = device.capture_of(stream), _capture_with(device, event)
    if own and own is not events and (events or event.clock):
        device.spoil(own, "waits for an event from outside it", f"StreamCapture{'Merge' if events else 'Isolation'}")
    if events and stream is device.streams.default:
        device.spoil(events, "uses the default stream, which cannot be captured", "StreamCaptureImplicit")
    if events:
        events.wait(stream, event)
    elif not own:
        device.issue(stream)
        join(stream.clock, event.clock)


def _capture_with(device: Device, event: Event) -> Capture | None:
    return next((each for each in device.captures if event in each.events), None)


@call("cudaStreamGetFlags")
def get_flags(device: Device, stream: Stream, out: int) -> None:
    device.give(out, stream.flags, 4)


@call("cudaStreamGetPriority")
def get_priority(device: Device, stream: Stream, out: int) -> None:
    device.give(out, stream.priority, 4)


@call("cudaStreamGetDevice")
def get_device(device: Device, stream: Stream, out: int) -> None:
    device.give(out, 0, 4)


@call("cudaDeviceGetStreamPriorityRange")
def priority_range(device: Device, least: int, greatest: int) -> None:
    for out, priority in ((least, 0), (greatest, _HIGHEST_PRIORITY)):
        if out:
            device.give(out, priority, 4)


@call("cudaLaunchHostFunc")
def launch_host_function(device: Device, stream: Stream, function: int, data: int) -> None:
    _catch_up(device, stream)
    device.callback = function, data, 0


@call("cudaStreamAddCallback")
def add_callback(device: Device, stream: Stream, function: int, data: int) -> None:
    _catch_up(device, stream)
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


@call("cudaEventRecordWithFlags")
def record_with_flags(device: Device, event: Event, stream: Stream, flags: Int) -> None:
    if flags and device.capture_of(stream):
        device.unsupported("`cudaEventRecordExternal`")
    record(device, event, stream)


@call("cudaEventRecord")
def record(device: Device, event: Event, stream: Stream) -> None:
    for each in device.captures:
        each.events.pop(event, None)
    if capture := device.capture_of(stream):
        capture.events[event], event.clock, event.seconds = capture.tails[stream], {}, None
        return
    device.issue(stream)
    event.clock, event.seconds = dict(stream.clock), time.perf_counter() + device.seconds_saved


@call("cudaEventSynchronize", "cudaEventQuery")
def wait_for_event(device: Device, event: Event) -> None:
    if capture := _capture_with(device, event):
        device.spoil(capture, _NOTHING_RUNS, "CapturedEvent")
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
