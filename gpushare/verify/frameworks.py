"""PyTorch, JAX and CuPy behind one face. This runs in a worker."""

import importlib
import importlib.util
import re
from typing import Any

from gpushare.verify.errors import UnavailableError

BLOCK = 64 << 20
MATRIX_SIDE = 256
GRAPH_RESULT = 12
_OUT_OF_MEMORY = re.compile("out.?of.?memory|RESOURCE_EXHAUSTED", re.IGNORECASE)


class _Framework:
    def __init__(self, module: Any) -> None:
        self.module = module
        self.held: list[Any] = []

    def block(self) -> Any:
        raise NotImplementedError

    def fill(self, most_bytes: int) -> tuple[int, bool]:
        """What it took, and whether it was then refused."""
        try:
            while len(self.held) * BLOCK < most_bytes:
                self.held.append(self.block())
        except Exception as error:  # each has its own, and JAX has several
            if not _OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"):
                raise
            return len(self.held) * BLOCK, True
        return len(self.held) * BLOCK, False

    def release(self) -> None:
        self.held.clear()


class _Torch(_Framework):
    device = "cuda"

    def sizes(self) -> dict[str, int]:
        if not self.module.version.cuda:
            raise UnavailableError("this PyTorch is built without CUDA")
        cuda = self.module.cuda
        return {
            "total": cuda.mem_get_info()[1],
            "totalGlobalMem": cuda.get_device_properties(0).total_memory,
        }

    def block(self) -> Any:
        return self.module.ones(BLOCK, dtype=self.module.uint8, device=self.device)

    def release(self) -> None:
        super().release()
        self.module.cuda.synchronize()
        self.module.cuda.empty_cache()

    def compute(self) -> float:
        ones = self.module.ones(MATRIX_SIDE, MATRIX_SIDE, device=self.device)
        return float((ones @ ones).max())

    def multiply(self, times: int) -> None:
        """Only cuBLAS launches anything here."""
        empty = self.module.empty
        factor, product = empty(2, MATRIX_SIDE, MATRIX_SIDE, device=self.device)
        for _ in range(times):
            self.module.mm(factor, factor, out=product)
        self.module.cuda.synchronize()

    def replay_graph(self) -> int:
        torch = self.module
        source = torch.zeros(1, dtype=torch.uint8, device=self.device)
        self.block().add_(source)[
            :4
        ].sum()  # loads the kernels, which is best not done in a capture
        self.release()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = self.block().add_(source)[:4].sum()
        source.fill_(2)
        graph.replay()
        graph.replay()
        return int(result)

    def use_library(self, library: str) -> int:
        """Returns what PyTorch's own allocator then holds."""
        torch = self.module
        square = torch.eye(64, device=self.device)
        image = square.reshape(1, 4, 32, 32)
        uses = {
            "torch": lambda: square + 1,
            "cuBLAS": lambda: square @ square,
            "cuDNN": lambda: torch.nn.functional.conv2d(image, square.reshape(64, 4, 4, 4)),
            "cuFFT": lambda: torch.fft.fft(square).abs(),
            "cuSOLVER": lambda: torch.linalg.cholesky(square),
            "cuSPARSE": lambda: square.to_sparse_csr() @ square,
        }
        float(uses[library]().sum())
        return int(torch.cuda.memory_reserved())


class _Jax(_Framework):
    def sizes(self) -> dict[str, int]:
        device = self.module.devices()[0]
        if device.platform != "gpu":
            raise RuntimeError(f"JAX runs on the {device.platform}")
        return {"total": device.memory_stats()["bytes_limit"]}

    def block(self) -> Any:
        return self.module.numpy.ones(BLOCK, dtype="uint8").block_until_ready()

    def compute(self) -> float:
        ones = self.module.numpy.ones((MATRIX_SIDE, MATRIX_SIDE))
        return float((ones @ ones).max())


class _Cupy(_Framework):
    def sizes(self) -> dict[str, int]:
        runtime = self.module.cuda.runtime
        return {
            "total": runtime.memGetInfo()[1],
            "totalGlobalMem": runtime.getDeviceProperties(0)["totalGlobalMem"],
        }

    def block(self) -> Any:
        return self.module.zeros(BLOCK, dtype="uint8")

    def release(self) -> None:
        super().release()
        self.module.get_default_memory_pool().free_all_blocks()

    def compute(self) -> float:
        ones = self.module.ones((MATRIX_SIDE, MATRIX_SIDE), dtype="float32")
        return float((ones @ ones).max())


_BY_MODULE = {"torch": _Torch, "jax": _Jax, "cupy": _Cupy}
_started: list[_Framework] = []


def start_framework(name: str) -> str:
    """Returns its version."""
    if importlib.util.find_spec(name) is None:
        raise UnavailableError(f"{name} is not installed")
    module = importlib.import_module(name)
    _started.append(_BY_MODULE[name](module))
    return str(module.__version__)


def framework_step(step: str, *arguments: Any) -> Any:
    return getattr(_started[-1], step)(*arguments)
