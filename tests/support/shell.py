"""An IPython shell in this process, with the extension loaded."""

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


def fresh_shell(folder, monkeypatch):
    """For a fixture to yield from."""
    monkeypatch.setenv("IPYTHONDIR", str(folder))
    InteractiveShell.clear_instance()
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_line_magic("load_ext", "ptxlab")
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()
