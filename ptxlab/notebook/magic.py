"""`%%ptxkernel`: compile the cell, run it once, show its card, and fail the cell if the kernel failed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from IPython.core.getipython import get_ipython
from IPython.core.magic import no_var_expand
from IPython.display import display

from ptxlab.base.errors import ArgumentError, Error
from ptxlab.notebook import cells, saved
from ptxlab.notebook.card import Card
from ptxlab.runtime.compiled import CompiledKernel
from ptxlab.runtime.kernel import Kernel
from ptxlab.trials import whole
from ptxlab.trials.options import Options, flags_help, parse_flags
from ptxlab.trials.report import Report
from ptxlab.trials.trial import Trial, compile_cell
from ptxlab.trials.uncompiled import stand_in

if TYPE_CHECKING:
    from ptxlab.notebook.program import ProgramCard
    from ptxlab.programs.running import Program

# A run that ends this soon is shown once, finished; a longer one is shown at once, with its progress.
_BLINK_SECONDS = 0.25
_PROBLEMS_REPEATED = 5


class KernelFailed(Error):
    """A kernel that ran to its end with an error finding or a missed expectation, or that was stopped."""


def register(shell: Any) -> None:
    @no_var_expand
    def ptxkernel(line: str, cell: str | None = None) -> None:
        run_cell(shell, line, cell)

    ptxkernel.__doc__ = (
        f"Compile a kernel (builder source, PTX or CUDA C++), run it and show the result.\n\n{flags_help()}"
    )
    shell.register_magic_function(ptxkernel, "line_cell")
    cells.watch(shell)


def run_cell(shell: Any, line: str, cell: str | None) -> None:
    options = Options()
    try:
        if cell is None:
            raise ArgumentError("start the cell with `%%ptxkernel` (two percent signs), and write the kernel below it")
        options = parse_flags(line)
        program = whole.of_cell(cell, options, cells.lines_above())
        kernel = None if program else compile_cell(cell, options, shell.user_ns, lines_above=cells.lines_above())
    except Error as error:
        stand_in(shell.user_ns, cell or "", options.entry, error)
        if not options.allow_errors:
            _fail(error, str(error))
        display(saved.error_bundle(error), raw=True)
        return
    if kernel is None:
        assert program is not None
        return _run_program(shell, program, options)
    shell.user_ns[kernel.name] = Kernel(kernel)
    report = _present(shell, Trial(kernel, options, shell.user_ns))
    if report is None:
        if options.run:
            _fail(KernelFailed("stopped"), f"{kernel.name} was stopped before it finished")
    elif report.failed and not options.allow_errors:
        summary = _summarise(report.problems())
        _fail(report.error or KernelFailed(summary), summary)


def _run_program(shell: Any, program: Program, options: Options) -> None:
    from ptxlab.notebook.program import ProgramCard

    card = ProgramCard(program, options.arguments, options.debug)
    _show(shell, "main", card, runs=True)
    report = card.report
    if report.status is None and not (report.error or report.errors):
        _fail(KernelFailed("stopped"), "the program was stopped before it finished")
    if report.exit_status and not options.allow_errors:
        problems = [str(report.error)] if report.error else [each.render() for each in report.errors]
        summary = _summarise(problems or [f"the program failed: {report.ending}"])
        _fail(report.error or KernelFailed(summary), summary)


def show_kernel(kernel: CompiledKernel) -> None:
    shell = get_ipython()
    _present(shell, Trial(kernel, Options(run=False), shell.user_ns if shell else {}))


def _present(shell: Any, trial: Trial) -> Report | None:
    """Show the card. The result is the first run's report, or None if that did not finish."""
    card = Card(trial, shell.user_ns if shell else {})
    _show(shell, trial.kernel.name, card, trial.options.run)
    return card.report


def _show(shell: Any, name: str, card: Card | ProgramCard, runs: bool) -> None:
    cells.keep(shell, name, card)
    is_live = getattr(shell, "kernel", None) is not None
    if runs:
        card.begin()
    saved_output = None
    try:
        card.wait(_BLINK_SECONDS if is_live else None)
        if card.is_running:
            saved_output = _display(card, is_live, updatable=True)
            card.wait(None)
    except KeyboardInterrupt:
        card.stop()
    except Exception:
        card.stop()
        raise
    if saved_output is None:
        _display(card, is_live, updatable=False)
    else:
        saved_output.update(card.bundle(card.twin), raw=True)


def _display(card: Card | ProgramCard, is_live: bool, updatable: bool) -> Any:
    """Apart, because an output that holds both a widget and HTML shows only an error once the kernel is gone."""
    handle = display(card.bundle(card.twin if is_live else ""), raw=True, display_id=updatable or None)
    if is_live:
        display(card.open(), raw=True)
        display(saved.switch(card.twin), raw=True)
    return handle


def _summarise(problems: list[str]) -> str:
    """The card above has the details."""
    lines = [problem.partition("\n")[0] for problem in problems[:_PROBLEMS_REPEATED]]
    more = len(problems) - len(lines)
    return "\n".join([*lines, f"and {more} more"] if more else lines)


def _fail(error: Error, text: str) -> NoReturn:
    """IPython shows what `_render_traceback_` returns in place of the traceback."""
    error._render_traceback_ = lambda: text.split("\n")  # type: ignore[attr-defined]
    raise error from None
