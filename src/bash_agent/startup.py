"""Process-wide settings that speed up the program's imports. Only the command line uses them."""

import gc
import os
import sys

_USUAL_SWITCH_SECONDS = sys.getswitchinterval()


def take_environment() -> dict[str, str]:
    """The environment as the user set it, for their commands."""
    environment = dict(os.environ)
    # LangChain refuses to run at all while these older switches are on and tracing is off.
    for name in ("LANGCHAIN_TRACING", "LANGCHAIN_HANDLER"):
        os.environ.pop(name, None)
    return environment


def expect_imports() -> None:
    # Imports create many objects and almost no garbage, yet the collector takes a fifth of their time.
    gc.disable()
    # LangChain loads numpy if it is installed. Only the model converter uses it, in a process of its own.
    sys.modules.setdefault("numpy", None)  # type: ignore[arg-type]
    # An importing thread would otherwise keep the interpreter for 5 ms each time another needs it.
    sys.setswitchinterval(0.0005)


def imports_done() -> None:
    """Undo the above. What has been imported lives to the end, so the collector need never scan it."""
    if gc.isenabled():
        return
    gc.freeze()
    gc.enable()
    sys.setswitchinterval(_USUAL_SWITCH_SECONDS)
    if sys.modules.get("numpy", sys) is None:
        del sys.modules["numpy"]
