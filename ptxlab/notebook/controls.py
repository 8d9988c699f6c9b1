"""The ipywidgets for one parameter."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import ipywidgets
import numpy as np

from ptxlab.base.errors import ArgumentError
from ptxlab.base.info import Param
from ptxlab.launch.casting import is_float
from ptxlab.launch.expressions import evaluate
from ptxlab.launch.inputs import FILLS, Fill, Recipe
from ptxlab.launch.reading import read_values
from ptxlab.notebook.kit import Kit
from ptxlab.notebook.uploads import Upload
from ptxlab.ptx.types import TYPES, Type

_TYPE_CHOICES = ("f16", "bf16", "f32", "f64", "s8", "s16", "s32", "s64", "u8", "u16", "u32", "u64")
_EXACT_IN_JAVASCRIPT = 2**53
_TYPED, _VARIABLE, _UPLOAD = "typed values", "notebook variable", "upload a file"
_GIVEN = {"--args": "from --args", "default": "default"}
_PREFILLED_ELEMENTS = 256
_NOTCHES = 2048


class Incomplete(Exception):
    """A control that is still waiting for its value. The message says what to do."""


class Control:
    """Owns some widgets. It calls `changed` when the user has changed one, and `value` then says what they hold."""

    def __init__(self, param: Param, kit: Kit, names: Mapping[str, Any], changed: Callable[[Control], None]) -> None:
        self.param = param
        self.widgets: list[Any] = []
        self.note = ""  # about the value, for the card to show beside the result
        self._kit = kit
        self._names = names
        self._changed = changed
        self._is_quiet = False

    def value(self) -> Any:
        """For `Trial.set`."""
        raise NotImplementedError

    def show(self, value: Any) -> None:
        """The run used `value`, which the user did not set here."""

    def is_stale(self) -> bool:
        return False

    def close(self) -> None:
        for widget in self.widgets:
            widget.close()

    def _add(self, kind: Any, classes: str, on_change: Callable[[Any], None] | None = None, **traits: Any) -> Any:
        # C++ compilers put the kernel's name in front of each parameter's, and a label has no room for it.
        traits.setdefault("description", re.sub(r".+_(?=param_\d+$)", "", self.param.name))
        widget = self._kit.make(kind, classes, **traits)

        def observer(change: Any) -> None:
            if not self._is_quiet:
                if on_change:
                    on_change(change.new)
                self._changed(self)

        widget.observe(observer, "value")
        self.widgets.append(widget)
        return widget

    def _set_quietly(self, widget: Any, **traits: Any) -> None:
        self._is_quiet = True
        try:
            with widget.hold_sync(), widget.hold_trait_notifications():
                for name, value in traits.items():
                    setattr(widget, name, value)
        finally:
            self._is_quiet = False


class NumberControl(Control):
    """A slider, and a box whose number may lie between the slider's notches or beyond its ends, which then move.

    The slider holds only the number of a notch. Given any other value, the page would round it and send that back.
    """

    def build(self, value: float, is_extent: bool) -> Control:
        self._value, self._is_whole, self._is_extent = value, isinstance(value, int), is_extent
        self._slider = self._add(
            ipywidgets.IntSlider, "ptx-param ptx-lead", self._slide, readout=False, **self._fit_notches(value)
        )
        # An `IntText` would read 1e6 as 1.
        step = 1 if self._is_whole else None
        self._box = self._add(ipywidgets.FloatText, "ptx-beside", self._take, value=value, step=step)
        return self

    def value(self) -> Any:
        if not self._is_whole:
            return self._value
        if not float(self._value).is_integer():
            raise ArgumentError(f"`{self.param.name}` needs a whole number, not {self._value}")
        if abs(self._value) >= _EXACT_IN_JAVASCRIPT:
            raise ArgumentError(f"a number box rounds from 2^53 up: give `{self.param.name}` its value in `--args`")
        return int(self._value)

    def show(self, value: Any) -> None:
        number = plain_number(value)
        if number is not None and number != self._value:
            self._take(number)

    def _slide(self, notch: int) -> None:
        low, high = self._ends
        self._value = min(max(float(notch * self._step), low), high)
        self._set_quietly(self._box, value=self._value)

    def _take(self, value: float) -> None:
        self._value = value
        low, high = self._ends
        is_too_coarse = 0 < abs(value) < self._step and not (self._is_whole and self._step == 1)
        if low <= value <= high and not is_too_coarse:
            self._set_quietly(self._slider, value=round(Fraction(value) / self._step))
        else:
            # In steps, since the page may take the value before the ends, cut it to the old ones and send that back.
            slider, fitted = self._slider, self._fit_notches(value)
            self._set_quietly(slider, min=min(slider.min, fitted["min"]), max=max(slider.max, fitted["max"]))
            self._set_quietly(slider, value=fitted["value"])
            self._set_quietly(slider, **fitted)
        self._set_quietly(self._box, value=value)

    def _fit_notches(self, value: float) -> dict[str, int]:
        """Choose the ends and the step. The result is the slider's traits."""
        if self._is_whole:
            low, high = self._whole_ends(int(max(-_EXACT_IN_JAVASCRIPT, min(value, _EXACT_IN_JAVASCRIPT))))
            self._step = Fraction(max(1, max(high, -low) // _NOTCHES))
            self._ends: tuple[float, float] = low, high
        else:
            reach = Fraction(10) ** min(308, math.floor(math.log10(abs(value) or 1)) + 1)
            self._step, self._ends = reach / 100, (-float(reach), float(reach))
        first, last, notch = (round(Fraction(each) / self._step) for each in (*self._ends, value))
        return {"min": first, "max": last, "value": min(max(notch, first), last)}

    def _whole_ends(self, value: int) -> tuple[int, int]:
        high = max(8 if self.param.kind == "const" else 16, 1 << (2 * abs(value) - 1).bit_length())
        low = 1 if self._is_extent else 0 if self.param.kind == "const" else -high
        if self.param.kind != "const":
            limits = np.iinfo(TYPES[self.param.type or "s64"].dtype)
            low, high = max(low, limits.min), min(high, limits.max)
        return min(low, value), max(high, value)


def plain_number(value: Any) -> int | float | None:
    """`value` if a number box can hold it exactly."""
    if isinstance(value, int | np.integer):
        return int(value) if abs(int(value)) < _EXACT_IN_JAVASCRIPT else None
    if isinstance(value, float) or (isinstance(value, np.generic) and is_float(value.dtype)):
        return float(str(value)) if math.isfinite(value) else None  # by way of text, so that 0.1f stays 0.1
    return None


class ChoiceControl(Control):
    """A type or a truth value."""

    def build(self, value: Type | bool) -> Control:
        options = list(dict.fromkeys([*_TYPE_CHOICES, value.name])) if isinstance(value, Type) else [False, True]
        chosen = value.name if isinstance(value, Type) else value
        self._add(ipywidgets.Dropdown, "ptx-param ptx-wide", options=options, value=chosen)
        return self

    def value(self) -> Any:
        return self.widgets[0].value


class ExpressionControl(Control):
    """Whatever a slider cannot hold: a tuple, a NaN, a mask of 64 bits."""

    def build(self, value: object) -> Control:
        self._add(ipywidgets.Text, "ptx-param ptx-wide", value=str(value), continuous_update=False)
        return self

    def show(self, value: Any) -> None:
        if self.widgets[0].value.strip():
            self._set_quietly(self.widgets[0], value=str(value))

    def value(self) -> Any:
        text = self.widgets[0].value.strip()
        return evaluate(text, f"`{self.param.name}`", {"nan": math.nan, "inf": math.inf}, self._names) if text else None


class ArrayControl(Control):
    """A choice of where the elements come from, and the one widget that the choice needs."""

    def build(self, array: np.ndarray | None, origin: str, position: int) -> Control:
        self._array, self._position = array, position
        self._first = _GIVEN.get(origin) or Recipe().fill(self.param).kind
        options = list(
            dict.fromkeys([*([self._first] if origin in _GIVEN else []), *FILLS, _TYPED, _VARIABLE, _UPLOAD])
        )
        self._source = self._add(
            ipywidgets.Dropdown, "ptx-param ptx-lead", self._offer, options=options, value=self._first
        )
        self._taken: object = None
        self._upload: Upload | None = None
        self._offer(self._first)
        return self

    def show(self, value: Any) -> None:
        self._array = value

    def is_stale(self) -> bool:
        """Whether the notebook's variable has been assigned again."""
        return self._source.value == _VARIABLE and self._names.get(self.widgets[1].value.strip()) is not self._taken

    def value(self) -> Any:
        source, name = self._source.value, self.param.name
        self.note = ""
        if source == _UPLOAD:
            return self._uploaded()
        detail: Any = self.widgets[1].value if len(self.widgets) > 1 else 0
        if source == self._first and not detail:
            return None
        if source in FILLS:
            return Fill(source, detail)
        if not detail.strip():
            raise Incomplete(f"Type {'the values of' if source == _TYPED else 'the name of an array for'} `{name}`.")
        if source == _TYPED:
            return self._read(detail, f"values for `{name}`")
        self._taken = evaluate(detail.strip(), f"`{name}`", self._names)
        if self._taken is None:
            raise ArgumentError(f"`{name}` needs an array, and `{detail.strip()}` is None")
        return self._taken

    def receive(
        self, key: float, name: str, size: int, data: memoryview | None = None, failure: str | None = None
    ) -> int | None:
        """A file's name and size, and then each piece of it. The result is where the next piece should start."""
        if self._source.value != _UPLOAD:
            return None
        is_new = data is None and failure is None
        if is_new:
            self._upload = Upload(key, name, size)
            self.widgets[1].description = f"File for {self.param.name}: {name}"
        upload = self._upload
        if upload is None or upload.key != key:
            return None
        if not is_new:
            upload.add(data, failure)
        if is_new or not upload.is_waiting:
            self._changed(self)
        return len(upload.data) if upload.is_waiting else None

    def _uploaded(self) -> np.ndarray:
        upload, name = self._upload, self.param.name
        if upload is None:
            raise Incomplete(f"Choose a `.npy` or CSV file for `{name}`.")
        if upload.is_waiting:
            raise Incomplete(f"Uploading `{upload.name}` for `{name}`\u2026")
        what = f"`{upload.name}`, for `{name}`"
        if upload.failure:
            raise ArgumentError(f"{what}: {upload.failure}")
        return self._read(bytes(upload.data), what)

    def _read(self, data: str | bytes, what: str) -> np.ndarray:
        known = TYPES[self.param.type].dtype if self.param.type else np.float32
        skipped: list[str] = []
        try:
            values = read_values(data, known if self._array is None else self._array.dtype, skipped)
        except ArgumentError as error:
            raise ArgumentError(f"{what}: {error}") from None
        self.note = f"{what}: skipped {' and '.join(skipped)}." if skipped else ""
        return values

    def _offer(self, source: str) -> None:
        while len(self.widgets) > 1:
            self.widgets.pop().close()
        self._upload = None
        name, wide = self.param.name, "ptx-beside ptx-wide"
        if source == "random":
            self._add(ipywidgets.BoundedIntText, "ptx-seed", description="seed", max=2**31 - 1)
        elif source == _TYPED:
            hint = "1, 2, 3, or one row a line"
            self._add(
                ipywidgets.Textarea, wide, value=self._as_text(), placeholder=hint, rows=3, continuous_update=False
            )
        elif source == _VARIABLE:
            hint = "a name, or an expression"
            self._add(ipywidgets.Combobox, wide, options=self._array_names(), placeholder=hint, continuous_update=False)
        elif source == _UPLOAD:
            classes = f"ptx-wide ptx-upload ptx-upload-{self._position}"
            self.widgets.append(self._kit.make(ipywidgets.Button, classes, description=f"File for {name}"))

    def _as_text(self) -> str:
        """The present values, as a start for editing."""
        array = self._array
        if array is None or not 0 < array.size <= _PREFILLED_ELEMENTS or array.ndim > 2 or array.dtype.kind == "V":
            return ""
        rows = np.atleast_2d(array.astype(np.uint8) if array.dtype == bool else array)
        return "\n".join(" ".join(str(value).removesuffix(".0") for value in row) for row in rows)

    def _array_names(self) -> list[str]:
        def is_array(value: object) -> bool:
            interfaces = ("__array__", "__cuda_array_interface__")
            return isinstance(value, list) or any(hasattr(type(value), name) for name in interfaces)

        items = list(self._names.items())
        return sorted(name for name, value in items if not name.startswith("_") and name != "In" and is_array(value))
