"""Every name that gpushare writes into Kubernetes objects and containers."""

import re

DOMAIN = "gpushare.io"
API_VERSION = f"{DOMAIN}/v1alpha1"
SCHEDULER = "gpushare-scheduler"
VOLCANO_SCHEDULER = "volcano"
VOLCANO_GROUP = "scheduling.k8s.io/group-name"

# Stored JSON. The webhook writes the first, the bind the second, the agent the third.
REQUEST = f"{DOMAIN}/request"
GRANT = f"{DOMAIN}/grant"
INVENTORY = f"{DOMAIN}/inventory"
# A running pod's ask to grow: the webhook sets it, and the scheduler removes it with its answer.
RESIZE = f"{DOMAIN}/resize"
RESIZE_REFUSAL = f"{DOMAIN}/resize-refusal"
# An operator's word that a card is out of service: a node's annotation, ending in the card's UUID.
CORDON_PREFIX = f"cordon.{DOMAIN}/"
# Changed on a waiting pod, so that its scheduler tries it again.
RETRY = f"{DOMAIN}/retry"
# The node affinity that a pod had before the webhook added to it.
AFFINITY = f"{DOMAIN}/own-affinity"
# The scheduling gate of a pod that waits for its quota, or for the rest of its gang.
GATE = f"{DOMAIN}/queue"
# A pod's label: which pools its strict affinity was written for.
POOLS_DIGEST = f"{DOMAIN}/pools-digest"

# Labels of what `submit` makes, and the stored JSON on its Jobs: submit's, then the scheduler's.
JOB_LABEL = f"{DOMAIN}/job"
CANCELLED_LABEL = f"{DOMAIN}/cancelled"
JOB_RULES = f"{DOMAIN}/job-rules"
JOB_RECORD = f"{DOMAIN}/job-record"

# Each container's part of the grant, as annotations that the downward API can name.
GRANT_DOMAIN = f"grant.{DOMAIN}"
DEVICES_PREFIX = f"devices.{GRANT_DOMAIN}/"
UUIDS_PREFIX = f"uuids.{GRANT_DOMAIN}/"
MEMORY_PREFIX = f"memory.{GRANT_DOMAIN}/"

GPU_MEMORY = f"{DOMAIN}/gpu-memory"
GPU_MEMORY_BLOCKS = f"{DOMAIN}/gpu-memory-blocks"
RDMA_GBPS = f"{DOMAIN}/rdma-gbps"
BLOCK_MIB = 256
# The resources by which other plugins offer RDMA NICs.
FOREIGN_NIC = re.compile(r"rdma/.*|vpc\.amazonaws\.com/efa|nvidia\.com/(hostdev|mlnxnics)")

# The handover by DRA: each asking container claims a ticket, a device that stands for no hardware.
DRA_API = "/apis/resource.k8s.io/v1"
DRA_DRIVER = DOMAIN
TICKET_CLASS = TICKET_TEMPLATE = "gpushare-ticket"
TICKET_REQUEST = "ticket"
# A label of the claims, and their name in metrics.
TICKET = f"{DOMAIN}/ticket"

NODE_ENABLED = f"{DOMAIN}/enabled"
# A node's label: with "true" and the chart's compute.enabled, its GPUs' time is divided.
NODE_COMPUTE = f"{DOMAIN}/compute"
# A namespace's label: what a bare nvidia.com/gpu is given there.
NVIDIA_GPU_MEANS = f"{DOMAIN}/nvidia-gpu"
COMPONENT_LABEL = "app.kubernetes.io/component"

INJECT_CONTAINER = "gpushare-inject"
GRANT_VARIABLE = "GPUSHARE_GRANT"
HOOK_VOLUME = "gpushare-hook"
ACCOUNT_VOLUME = "gpushare-account"
# Where the init container mounts the whole volumes.
INJECT_HOOK_DIR = "/gpushare/hook"
INJECT_ACCOUNT_DIR = "/gpushare/account"
# Where it finds, by container name, the preload files that ours takes the place of.
INJECT_PRELOADS_DIR = "/gpushare/preloads"
# Where a GPU container mounts its own part of them.
HOOK_DIR = "/opt/gpushare/hook"
ACCOUNT_DIR = "/opt/gpushare/account"
PRELOAD_FILE = "/etc/ld.so.preload"
PRELOAD_SUBPATH = "ld.so.preload"


def hook_subpath(container: str) -> str:
    return f"containers/{container}"
