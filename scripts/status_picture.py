"""Makes docs/status.svg: ``gpushare status`` for an example cluster, filled by the real placement.

python -m scripts.status_picture
"""

import io
from dataclasses import replace
from pathlib import Path

from rich.terminal_theme import TerminalTheme
from rich.text import Text

from gpushare.cli.display import Screen
from gpushare.cli.status_view import show_status
from gpushare.inspect.status import read_status
from gpushare.kube.survey import Survey
from gpushare.model.installation import Installation
from gpushare.model.inventory import Nic
from gpushare.placement.ledger import Ledger
from tests.unit.placement.builders import ask, cluster, gpu, node, place, pod, quota

PICTURE = Path(__file__).parents[1] / "docs" / "status.svg"
COLOURS = ["484f58", "ff7b72", "56d364", "e3b341", "79c0ff", "d2a8ff", "56d4dd", "b1bac4"]
# Rich's own template fetches a font and draws a window.
TEMPLATE = """<svg viewBox="0 0 {width} {terminal_height}" xmlns="http://www.w3.org/2000/svg">
<style>
text {{ font-family: Menlo, Consolas, "DejaVu Sans Mono", monospace; font-size: {char_height}px }}
{styles}
</style>
<defs>{lines}</defs>
<rect width="100%" height="100%" rx="12" fill="#0d1117"/>
<g transform="translate(24, 0)">{matrix}</g>
</svg>
"""


def example() -> Ledger:
    h100 = replace(gpu(model="NVIDIA H100 80GB"), memory_mib=81109)
    l4 = replace(gpu(model="NVIDIA L4"), memory_mib=22592)
    nics = [Nic(f"mlx5_{number}", 400, "InfiniBand") for number in range(2)]
    ledger = cluster(
        node("gpu-1", *[h100] * 4, nics=nics, cpu=96, memory=1024),
        node("gpu-2", l4, l4, cpu=32, memory=128),
        quota("research", namespaces=["nlp", "vision"], gpuMemory="240Gi"),
        quota("products", namespaces=["web"], gpuMemory="120Gi"),
    )
    for name, asked in {
        "nlp/pretrain": ask(percent=100, count=2, gbps=600),
        "vision/tune": ask(40, gbps=100),
        "nlp/eval": ask(24),
        "web/chat": ask(36),
        "web/rerank": ask(12, models=("H100",)),
        "web/embed": ask(8, models=("L4",)),
        "web/ocr": ask(6, models=("L4",)),
        "nlp/lab": ask(4, models=("L4",)),
        "web/speech": ask(10, models=("L4",)),
        "vision/sweep": ask(32),
    }.items():
        namespace, _, name = name.partition("/")
        place(ledger, pod(asked, namespace=namespace, name=name, cpu=4, memory=16))
    return ledger


def main() -> None:
    screen = Screen(file=io.StringIO(), force_terminal=True, record=True, width=116)
    screen.show("", Text.assemble(("$ ", "dim"), ("gpushare status", "bold")))
    show_status(screen, read_status(Survey(Installation(), example())))
    screen.show("")
    colours = [tuple(bytes.fromhex(colour)) for colour in COLOURS]
    theme = TerminalTheme((13, 17, 23), (230, 237, 243), colours)
    screen.save_svg(str(PICTURE), theme=theme, code_format=TEMPLATE, unique_id="status")


if __name__ == "__main__":
    main()
