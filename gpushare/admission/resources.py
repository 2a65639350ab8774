"""Writes a request as the resources that schedulers, quotas and the kubelet count."""

from collections.abc import Mapping

from gpushare.admission.findings import Findings
from gpushare.admission.pods import Container, annotations_of, branch, user_containers
from gpushare.model import names
from gpushare.model.objects import Pod
from gpushare.model.request import ContainerRequest
from gpushare.model.sizes import format_size

_OURS = (names.GPU_MEMORY, names.GPU_MEMORY_BLOCKS, names.RDMA_GBPS)


def resources_for(
    request: ContainerRequest, mib_each: int, with_blocks: bool = True
) -> dict[str, str]:
    resources = {}
    if request.gpu_count:
        resources[names.GPU_MEMORY] = format_size(request.gpu_count * mib_each)
        # A kubelet restart kills a pod whose plain init container holds a plugin's devices.
        if with_blocks and request.kind != "init":
            # Without a block the kubelet would never call the agent.
            blocks = max(1, mib_each // names.BLOCK_MIB)
            resources[names.GPU_MEMORY_BLOCKS] = str(request.gpu_count * blocks)
    if request.rdma_gbps:
        resources[names.RDMA_GBPS] = str(request.rdma_gbps)
    return resources


def write_resources(container: Container, resources: dict[str, str]) -> None:
    for section in ("limits", "requests"):
        present = container.resources(section)
        for name in _OURS:
            # A zero stays, because a LimitRange with a maximum insists on some limit.
            if name not in resources and str(present.get(name, 0)) != "0":
                del present[name]
        if resources:
            branch(container.json, "resources", section).update(resources)


def warn_of_replaced_limits(
    exported: Pod, written: Pod, asking: Mapping[str, ContainerRequest], findings: Findings
) -> None:
    """A share's size is not stored, so only blocks could show whether a user edited its limit."""
    if names.REQUEST not in annotations_of(exported):
        return
    before = {c.name: c.resources("limits") for c in user_containers(exported)}
    for container in user_containers(written):
        old, request = before.get(container.name, {}), asking.get(container.name)
        if (
            request
            and request.hooked
            and request.gpu_percent
            and names.GPU_MEMORY_BLOCKS not in old
        ):
            size = container.resources("limits")[names.GPU_MEMORY]
            if old.get(names.GPU_MEMORY, size) != size:
                findings.warn(
                    f"{container.path}.resources.limits[{names.GPU_MEMORY}]",
                    f'"{old[names.GPU_MEMORY]}" is replaced by {size}, as the annotation asks for '
                    f"{request.gpu_percent:g}%: change that to ask for another size",
                )
