"""Makes docs/dashboard.png: ``gpushare dashboard`` in Chromium, for an example cluster. Needs root.

python -m scripts.dashboard_picture
"""

import io
import tempfile
from pathlib import Path

from PIL import Image

from tests.browser.chromium import chromium, new_page, own_network
from tests.dashboards import dashboard, write_kubeconfig
from tests.fakes.http_api import serving
from tests.fakes.installed import InstalledCluster

PICTURE = Path(__file__).parents[1] / "docs" / "dashboard.png"
H100, L4 = "NVIDIA H100 80GB", "NVIDIA L4"
HOUR = 3600


def fill(cluster: InstalledCluster) -> None:
    for name in ("h100-1", "h100-2"):
        cluster.node(name, *[79] * 8, model=H100, nics=[400])
    cluster.node("l4-1", *[22] * 4, model=L4)
    cluster.node("l4-2", *[22] * 4, model=L4, faults={3: "XID 79: it has fallen off the bus"})
    cluster.quota("research", "nlp", gpuMemory="720Gi", guaranteed={"gpuMemory": "480Gi"})
    cluster.quota("products", "web", gpuMemory="480Gi", guaranteed={"gpuMemory": "400Gi"})
    cluster.quota("vision", "vision", gpuMemory="280Gi")
    pretraining = [f"h100-1/{index}" for index in range(6)]
    cluster.run("nlp/pretrain", 79, *pretraining, used=72, gbps=300, hours=52, gpu_time_ratio=0.97)
    # The grant, the card, what is used of it, and the part of the card's time.
    for pod, (gi, card, used, time) in {
        "nlp/eval": (24, "h100-1/6", 19, 0.31),
        "vision/tune": (40, "h100-1/6", 33, 0.6),
        "web/chat-0": (48, "h100-1/7", 44, 0.55),
        "web/rerank": (12, "h100-1/7", 5, 0.08),
        "web/chat-1": (48, "h100-2/0", 44, 0.5),
        "nlp/probe": (16, "h100-2/0", 11, 0.2),
        "web/chat-2": (48, "h100-2/1", 43, 0.5),
        "vision/label": (20, "h100-2/1", 8, 0.1),
        "vision/sweep-a": (36, "h100-2/2", 30, 0.48),
        "vision/sweep-b": (36, "h100-2/2", 31, 0.48),
        "vision/diffusion": (79, "h100-2/3", 61, 0.9),
        "nlp/distil": (40, "h100-2/4", 36, 0.7),
        "web/summarise": (32, "h100-2/4", 12, 0.2),
        "web/search": (24, "h100-2/5", 20, 0.3),
        "nlp/reward": (60, "h100-2/6", 41, 0.8),
        "web/translate": (28, "h100-2/7", 25, 0.4),
        "web/embed": (8, "l4-1/0", 7, 0.3),
        "web/ocr": (6, "l4-1/0", 3, 0.1),
        "web/speech": (10, "l4-1/1", 9, 0.4),
        "vision/detect": (12, "l4-1/1", 6, 0.3),
        "students/lab": (6, "l4-1/2", 4, 0.1),
        "vision/track": (20, "l4-2/0", 17, 0.6),
        "web/moderate": (14, "l4-2/1", 10, 0.2),
    }.items():
        cluster.run(pod, gi, card, used=used, hours=gi / 2, gpu_time_ratio=time)
    for pod, gi, card in (("students/notebook", 40, "h100-2/5"), ("students/demo", 12, "l4-1/2")):
        cluster.run(
            pod, gi, card, used=gi / 4, hours=80, gpu_time_ratio=0, gpu_idle_seconds=9 * HOUR
        )
    cluster.ask("web/chat-3", 64, waited=420)
    cluster.ask("vision/render", 48, waited=1500)
    cluster.ask("students/thesis", 16, models=("A100",), waited=3 * HOUR)


def main() -> None:
    with own_network(), serving() as api, tempfile.TemporaryDirectory() as folder:
        fill(InstalledCluster(api))
        kubeconfig = write_kubeconfig(Path(folder), example=api.url)
        with (
            dashboard(kubeconfig) as running,
            chromium() as browser,
            new_page(browser, 1440, 820) as page,
        ):
            page.goto(running.address)
            page.get_by_text("in 2 pods").wait_for()
            page.get_by_text("Working out why").first.wait_for(state="detached")
            shot = Image.open(io.BytesIO(page.screenshot()))
    shot.convert("RGB").quantize(256, Image.Quantize.MEDIANCUT).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
