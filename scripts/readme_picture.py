"""Record docs/demo.svg from a real run, driven by a scripted endpoint: python -m scripts.readme_picture"""

import io
import os
from pathlib import Path

from rich.console import Console
from rich.style import Style
from rich.text import Text

from benchmarks.harness import scratch
from tests.support.endpoint import run
from tests.support.program import Terminal

PICTURE = Path(__file__).parents[1] / "docs/demo.svg"
_COLOURS = {"default": None, "brown": "yellow", "brightblack": "bright_black"}


def record() -> Terminal:
    with scratch() as (endpoint, env, _):
        (photos := Path(env["HOME"], "photos")).mkdir()
        for number in range(1, 42):
            (photos / f"IMG_{number:03}.JPG").write_bytes(os.urandom(2000))
        (photos / "IMG_007.jpg").write_bytes(os.urandom(3_100_000))
        (photos / "index.html").write_text('<h1>Holiday</h1>\n<img src="IMG_001.JPG">\n')
        os.chdir(photos)
        endpoint.play(
            run('for f in *.JPG; do mv "$f" "${f%.JPG}.jpg"; done'),
            run("sed -i s/.JPG/.jpg/ index.html"),
            "All 41 photos end in `.jpg`, and the page links to them.",
        )
        user = Terminal("--approve", "draft", env=env, size=(40, 80))
        user.ask("give all these photos a lower-case extension").answer("y").ask("/undo").prompt()
        user.child.close(force=True)
    return user


def main() -> None:
    screen = record().screen
    console = Console(file=io.StringIO(), record=True, width=screen.columns, force_terminal=True)
    for row in range(screen.cursor.y + 1):
        line = Text()
        for cell in (screen.buffer[row][column] for column in range(screen.columns)):
            colour = _COLOURS.get(cell.fg, cell.fg.replace("bright", "bright_"))
            line.append(cell.data, Style(color=colour, bold=cell.bold))
        line.rstrip()
        console.print(line)
    # The default template would load a font from the web.
    svg = console.export_svg(title="bash-agent", unique_id="demo")
    PICTURE.write_text(svg[: svg.index("@font-face")] + svg[svg.index(".demo-matrix") :])


if __name__ == "__main__":
    main()
