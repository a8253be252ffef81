"""The user's pager, for what may be longer than the screen."""

import contextlib
import subprocess
from collections.abc import Iterator, Mapping

from bash_agent.programs import find_program, own_path
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import Terminal

_CANNOT_START = (126, 127)


@contextlib.contextmanager
def paging(screen: Screen, terminal: Terminal | None, environment: Mapping[str, str]) -> Iterator[None]:
    """Of what the block prints. `environment` is that of the launch: commands can change the shell's."""
    console, pager = screen.console, environment.get("PAGER")
    if not (terminal and console.is_terminal) or terminal.is_dumb or pager == "":
        yield
        return
    screen.settle()
    with console.capture() as capture:
        yield
    text = capture.get()
    if pager is None and text.count("\n") >= console.height - 1 and find_program("less"):
        pager = "less"
    if pager:
        # As git has it: colours pass, and what fits the screen stays on it.
        variables = {
            "LV": "-c",
            **environment,
            "PATH": own_path(),
            "LESS": f"-R {environment.get('LESS', '-FX')}",
        }
        with terminal.as_found():
            data = text.encode(console.encoding, "backslashreplace")
            if subprocess.run(pager, shell=True, input=data, env=variables).returncode not in _CANNOT_START:
                return
    console.file.write(text)
    console.file.flush()
