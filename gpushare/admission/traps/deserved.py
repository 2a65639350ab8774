"""A Volcano Queue's ``deserved`` that cannot work for gpushare's pods.

Volcano reclaims for a pod only while the queue deserves every resource that the pod has.
"""

from collections.abc import Iterator

from gpushare.admission.findings import Finding, Json
from gpushare.admission.visible_devices import FOREIGN_GPU
from gpushare.model import names
from gpushare.model.installation import uses_blocks


def deserved_traps(queue: Json, handover: str) -> Iterator[Finding]:
    deserved = (queue.get("spec") or {}).get("deserved") or {}
    ours = (names.GPU_MEMORY, names.GPU_MEMORY_BLOCKS)
    needed = ours if uses_blocks(handover) else (names.GPU_MEMORY,)
    missing = [name for name in needed if name not in deserved]
    if missing and any(name in ours or FOREIGN_GPU.fullmatch(name) for name in deserved):
        both = f"both, with one block for each {names.BLOCK_MIB}Mi"
        yield Finding(
            "spec.deserved",
            f"this lacks {' and '.join(missing)}, which gpushare's GPU pods have, so Volcano may "
            f"never reclaim for them: name {both if uses_blocks(handover) else 'it'}",
        )
