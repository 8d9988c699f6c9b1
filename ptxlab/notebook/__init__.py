"""ptxlab in Jupyter: the `%%ptxkernel` magic and the card that it shows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ptxlab.analysis.debugger import Debugger
    from ptxlab.analysis.profile import Profile
    from ptxlab.launch.result import Run
    from ptxlab.runtime.kernel import Kernel


def load(ipython: Any) -> None:
    """What `%load_ext ptxlab` does."""
    from ptxlab.notebook import completion, magic

    magic.register(ipython)
    completion.register(ipython)


def mimebundle(shown: Kernel | Run | Profile | Debugger) -> dict[str, Any]:
    """HTML and text, which need no running Python to be read."""
    from ptxlab.launch.result import Run
    from ptxlab.notebook import saved
    from ptxlab.runtime.kernel import Kernel

    if isinstance(shown, Kernel | Run):
        return saved.bundle_of(shown)
    from ptxlab.notebook import standalone

    return standalone.bundle(shown)


def show(shown: Kernel | Profile | Debugger) -> None:
    """Display a live card: a kernel's is ready to run."""
    from ptxlab.runtime.kernel import Kernel

    if isinstance(shown, Kernel):
        from ptxlab.notebook import magic

        magic.show_kernel(shown)
    else:
        from ptxlab.notebook import standalone

        standalone.show(shown)
