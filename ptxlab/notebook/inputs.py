"""The card's inputs: a control for each parameter, then the launch's settings."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets
import numpy as np

from ptxlab.base.errors import Error
from ptxlab.base.info import Param
from ptxlab.launch.scope import extent_names
from ptxlab.notebook.controls import (
    ArrayControl,
    ChoiceControl,
    Control,
    ExpressionControl,
    Incomplete,
    NumberControl,
    plain_number,
)
from ptxlab.notebook.kit import Kit
from ptxlab.ptx.types import Type
from ptxlab.runtime.backends import BACKENDS
from ptxlab.trials.report import Setup
from ptxlab.trials.trial import Trial

_SEEDS = range(1, 21)
_SHORT_TEXT = 7
_CLUSTERS = re.compile(r"%n?cluster|barrier\.cluster|\bmapa\.|multicast::cluster")


class Inputs:
    """Writes each change into the trial, and then calls `rerun`."""

    def __init__(
        self, trial: Trial, names: Mapping[str, Any], kit: Kit, setup: Setup | None, rerun: Callable[[], None]
    ) -> None:
        self._trial = trial
        self._names = names
        self._kit = kit
        self._rerun = rerun
        self._problems: dict[str, Error | str] = {}
        self.controls: dict[str, Control] = {}
        self.settings = self._make_settings()
        self._settings_box = kit.make(ipywidgets.Box, "ptx-settings", children=list(self.settings.values()))
        self._add_controls(setup)
        self.box = kit.make(ipywidgets.Box, "ptx-inputs", children=self._children())

    def problem(self) -> Error | str | None:
        """Why the inputs cannot be run as they stand: a mistake, or a request for what is missing."""
        return next(reversed(self._problems.values()), None)

    def show(self, setup: Setup | None) -> None:
        """Bring the controls up to date with what a run used."""
        self._add_controls(setup)
        for name, control in self.controls.items():
            if setup and (setup.origins[name] not in ("set", "const") or control.param.kind == "array"):
                control.show(setup.values[name])
        self.box.children = self._children()

    def notes(self) -> list[str]:
        """What was left out of the files that were read."""
        return [control.note for control in self.controls.values() if control.note]

    def upload(self, position: int, **piece: Any) -> int | None:
        control = self.controls.get(self._trial.inputs[position].name)
        return control.receive(**piece) if isinstance(control, ArrayControl) else None

    def read_notebook_again(self) -> None:
        for control in self.controls.values():
            if control.is_stale():
                self._apply(control)

    def close(self) -> None:
        for widget in (self.box, self._settings_box, *self.settings.values()):
            widget.close()
        for control in self.controls.values():
            control.close()

    def _children(self) -> tuple[Any, ...]:
        controls = (self.controls[p.name] for p in self._trial.inputs if p.name in self.controls)
        return (*(widget for control in controls for widget in control.widgets), self._settings_box)

    def _add_controls(self, setup: Setup | None) -> None:
        for param in self._trial.inputs:
            if param.name not in self.controls and (control := self._control(param, setup)):
                self.controls[param.name] = control

    def _control(self, param: Param, setup: Setup | None) -> Control | None:
        """None for a structure, and for a scalar whose value is not known yet."""
        parts = (param, self._kit, self._names, self._changed)
        value = param.value if param.kind == "const" else setup.values[param.name] if setup else None
        if isinstance(value, np.ndarray) or (value is None and param.kind == "array"):
            origin = setup.origins[param.name] if setup else "--args" if self._trial.options.args else ""
            return ArrayControl(*parts).build(value, origin, self._trial.inputs.index(param))
        if value is None or param.kind == "bytes":
            return None
        if isinstance(value, Type | bool | np.bool_):
            return ChoiceControl(*parts).build(value if isinstance(value, Type) else bool(value))
        number = plain_number(value)
        if number is None:
            return ExpressionControl(*parts).build(value)
        is_extent = param.bounds_index or any(param.name in extent_names(p) for p in self._trial.inputs)
        return NumberControl(*parts).build(number, is_extent or (param.kind == "const" and number > 0))

    def _changed(self, control: Control) -> None:
        self._apply(control)
        self._drop_retyped()
        self.box.children = self._children()
        self._rerun()

    def _apply(self, control: Control) -> None:
        name = control.param.name
        self._problems.pop(name, None)
        try:
            self._trial.set(name, control.value())
        except Error as error:
            self._problems[name] = error
        except Incomplete as request:
            self._problems[name] = str(request)

    def _drop_retyped(self) -> None:
        """A parameter whose type followed a `const` starts afresh."""
        for param in self._trial.inputs:
            control = self.controls.get(param.name)
            if control and param.kind != "const" and param.type != control.param.type:
                self.controls.pop(param.name).close()
                self._problems.pop(param.name, None)
                self._trial.set(param.name, None)

    def _make_settings(self) -> dict[str, Any]:
        options = self._trial.options
        texts = {"grid": options.grid, "block": options.block}
        if options.shared is not None or ".extern .shared" in self._trial.kernel.ptx:
            texts["shared"] = options.shared
        if options.cluster is not None or _CLUSTERS.search(self._trial.kernel.ptx):
            texts["cluster"] = options.cluster
        width = "ptx-wide" if any(len(text or "") > _SHORT_TEXT for text in texts.values()) else ""
        text_box = functools.partial(
            self._kit.make, ipywidgets.Text, width, placeholder="auto", continuous_update=False
        )
        drop_down = functools.partial(self._kit.make, ipywidgets.Dropdown, "")
        schedule = "" if options.schedule is None else options.schedule
        schedules = {"in order": "", **{f"seed {seed}": seed for seed in (*_SEEDS, schedule) if seed != ""}}
        settings = {
            **{name: text_box(description=name, value=text or "") for name, text in texts.items()},
            "backend": drop_down(description="back end", options=BACKENDS, value=options.backend),
            "schedule": drop_down(description="schedule", options=list(schedules.items()), value=schedule),
        }
        for widget in settings.values():
            widget.observe(self._setting_changed, "value")
        return settings

    def _setting_changed(self, _change: object) -> None:
        values = {name: widget.value for name, widget in self.settings.items()}
        given: dict[str, Any] = {name: None if str(value).strip() == "" else value for name, value in values.items()}
        self._trial.options = dataclasses.replace(self._trial.options, **given)
        self._rerun()
