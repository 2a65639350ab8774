"""The init container's work: give each GPU container the hook, its limits and an account folder.

It runs again with each new pod sandbox, so every step can be repeated. Modes are set outright,
because the containers may run as any user.
"""

import re
import stat
import tempfile
from pathlib import Path

from gpushare.hook.arbiter import EMPTY_GATE, GATE_NAME
from gpushare.hook.files import (
    COMPUTE_LIBRARY_NAME,
    LIBRARY_NAME,
    LIMITS_NAME,
    format_limits,
    library_path,
)
from gpushare.model import names
from gpushare.model.errors import GpushareError, InvalidValueError
from gpushare.model.grant import ContainerGrant, Grant

_LONGEST_PRELOAD = 64 << 10
_CONTAINER_NAME = re.compile(r"[a-z0-9][-a-z0-9]{0,62}")
_UUID = re.compile(r"(GPU|MIG)-[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


def inject(
    grant: Grant,
    context_overhead_mib: int | None,
    hook_volume: Path,
    account_volume: Path,
    other_preloads: Path = Path(names.INJECT_PRELOADS_DIR),
) -> list[ContainerGrant]:
    """Returns the containers that were served."""
    served = [container for container in grant.containers if container.hooked]
    limits = {container.name: _limits_of(container, context_overhead_mib) for container in served}
    divided = {container.name for container in served if container.compute}
    preload = f"{names.HOOK_DIR}/{LIBRARY_NAME}\n".encode()
    try:
        for name, text in limits.items():
            folder = hook_volume / names.hook_subpath(name)
            _make_folder(folder.parent, 0o755)
            # The agent has no capabilities, and writes here. The container mounts it read-only.
            _make_folder(folder, 0o777)
            library = library_path(COMPUTE_LIBRARY_NAME if name in divided else LIBRARY_NAME)
            _replace(folder / LIBRARY_NAME, library.read_bytes(), 0o555)
            # The arbiter may have it open, and writes it in place.
            if name in divided and not (folder / GATE_NAME).exists():
                _replace(folder / GATE_NAME, EMPTY_GATE, 0o666)
            _replace(folder / LIMITS_NAME, text.encode(), 0o444)
            _make_folder(account_volume / name, 0o777)
            if (other := other_preloads / name).exists():
                _replace(folder / names.PRELOAD_SUBPATH, preload + _listed_in(other), 0o444)
        _replace(hook_volume / names.PRELOAD_SUBPATH, preload, 0o444)
    except OSError as error:
        raise GpushareError(f"cannot install the hook: {error}") from error
    return served


def _listed_in(preload: Path) -> bytes:
    """The kubelet makes a folder of a subPath that nobody wrote, and that lists no library."""
    if not preload.is_file():
        return b""
    with preload.open("rb") as file:
        listed = file.read(_LONGEST_PRELOAD + 1)
    if len(listed) > _LONGEST_PRELOAD:
        raise InvalidValueError(
            f"the {names.PRELOAD_FILE} of container {preload.name} is over the limit of "
            f"{_LONGEST_PRELOAD >> 10} KiB"
        )
    return listed


def _limits_of(container: ContainerGrant, context_overhead_mib: int | None) -> str:
    if not _CONTAINER_NAME.fullmatch(container.name):
        raise InvalidValueError(f"the grant names {container.name!r}, which is no container name")
    for gpu in container.gpus:
        if not _UUID.fullmatch(gpu.uuid):
            raise InvalidValueError(f"the grant names {gpu.uuid!r}, which is not the UUID of a GPU")
    mib_by_gpu = {gpu.uuid: gpu.memory_mib for gpu in container.gpus}
    if len(mib_by_gpu) < len(container.gpus):
        raise InvalidValueError(f"the grant gives container {container.name} one GPU twice")
    return format_limits(mib_by_gpu, context_overhead_mib)


def _make_folder(path: Path, mode: int) -> None:
    path.mkdir(exist_ok=True)
    if stat.S_IMODE(path.stat().st_mode) & mode != mode:
        path.chmod(mode)


def _replace(path: Path, content: bytes, mode: int) -> None:
    if path.is_dir():
        # The kubelet makes a folder of a subPath that does not exist yet.
        raise GpushareError(
            f"{path} is a folder, so a GPU container started before {names.INJECT_CONTAINER} and "
            "ran without its limit: it must be the first init container"
        )
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        file.write(content)
    draft = Path(file.name)
    draft.chmod(mode)
    draft.replace(path)
