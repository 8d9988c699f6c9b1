"""ptxlab in Jupyter: the `%%ptxkernel` magic and the card that it shows. IPython is imported only once it asks."""

from __future__ import annotations

from typing import Any

from ptxlab.base.display import hooks


def load(ipython: Any) -> None:
    """What `%load_ext ptxlab` does."""
    from ptxlab.notebook import completion, lite, magic, needs

    magic.register(ipython)
    needs.register(ipython)
    lite.register(ipython)
    completion.register(ipython)


def _views() -> Any:
    from ptxlab.notebook import standalone

    return standalone


hooks.update(mimebundle=lambda record: _views().bundle(record), show=lambda record: _views().show(record))
