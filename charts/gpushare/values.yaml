# -- The image of the agent, the scheduler and the init container of GPU pods.
image:
  # -- Where you pushed it. See docs/tasks/installing.md.
  repository: gpushare
  # -- Empty means the chart's appVersion.
  tag: ""
  # -- As in `sha256:...`. It takes the place of the tag.
  digest: ""
  # -- Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
# -- For gpushare's own pods, as in `- name: my-registry`.
imagePullSecrets: []
# -- For every object of the chart, and its pods.
commonLabels: {}

# -- The RuntimeClass of NVIDIA's container toolkit, for GPU pods and the agent.
# Empty where it is the default runtime.
runtimeClassName: nvidia
# -- How GPUs are handed to the container runtime: envvar, volume-mounts, cdi, runtime or dra.
# With the last two, GPU pods outlive a reboot. See docs/reference/device-handover.md.
deviceHandover: envvar
# -- How NVIDIA's toolkit takes a GPU: as a CDI device (cdi), or by its bare UUID (legacy).
# With auto, each agent tells for its own node. See docs/reference/device-handover.md.
toolkitMode: auto
# -- The kind of those CDI devices. Empty means runtime.nvidia.com/gpu, which needs no spec on the
# node, or nvidia.com/gpu with `deviceHandover: cdi`.
cdiKind: ""
# -- What each CUDA context is charged against a grant: auto, by the card's size, or a size.
contextOverhead: auto
# -- NVIDIA's driver also holds each container to its grant. Pods with part of a GPU then go only to
# nodes with driver R615, cgroup v2 and a toolkit in a CDI mode. See docs/tasks/hardening.md.
driverLimits: false

compute:
  # -- Experimental: divide GPUs' time on nodes labelled `gpushare.io/compute=true`.
  # See docs/tasks/sharing-compute.md.
  enabled: false
  # -- How much work a container may have queued on a contended GPU. Keep it above the GPU's own
  # time slice. More makes critical containers wait longer.
  queueTargetMilliseconds: 4

admission:
  # -- Added to pods that ask for a GPU or RDMA.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  # -- Added to pods that get the init container. The Secrets must be in the pods' namespaces.
  imagePullSecrets: []
  # -- Also read requests written for HAMi, Volcano vGPU, Aliyun gpushare and KAI.
  translate: false
  # -- Keep pods off running nodes of the wrong kind by node affinity too, which Cluster Autoscaler
  # needs to choose between unlike groups. See docs/tasks/integrations.md.
  strictAffinity: false
  hideGpus:
    # -- Hide all GPUs from pods that ask for none. This webhook fails open.
    enabled: false
    # -- Their pods are left alone, as are gpushare's own.
    exemptNamespaces: [kube-system, gpu-operator]

placement:
  # -- `pack` learns the mix of requests. `best-fit` takes the tightest card.
  policy: pack
  # -- The most pods on one GPU. 0 means no cap.
  maxPodsPerGpu: 0

queue:
  # -- How long younger pods may pass a waiting one. Then room is set aside for it.
  patienceSeconds: 300

scheduler:
  # -- All replicas admit pods, and one of them grants.
  replicas: 2
  # -- The memory limit leaves room for 5,000 nodes and 100,000 pods.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  # -- Where the scheduler runs. It needs no GPU.
  nodeSelector: {}
  # -- Taints that the scheduler's pods tolerate.
  tolerations: []
  # -- For the scheduler's pods.
  podAnnotations: {}
  # -- For the scheduler's pods.
  podLabels: {}
  # -- More variables for their containers, as in `- {name: NO_PROXY, value: .svc}`.
  env: []
  # -- Their affinity, as in a pod's spec.
  affinity: {}
  # -- Use the node's network, where the API server cannot reach pods. See docs/tasks/installing.md.
  hostNetwork: false
  # -- While the scheduler is down, no GPU pod can be made.
  priorityClassName: system-cluster-critical
  # -- How long each of gpushare's own webhook certificates lasts: 90 days.
  certificateSeconds: 7776000

# -- The stock kube-scheduler that runs beside the extender.
kubeScheduler:
  image:
    # -- The upstream image, or a mirror of it.
    repository: registry.k8s.io/kube-scheduler
    # -- Empty means the cluster's own version.
    tag: ""
  # -- It has no memory limit, as its use grows with the cluster.
  resources:
    requests: {cpu: 100m, memory: 128Mi}

certManager:
  # -- Have cert-manager issue the webhook's certificate. Otherwise gpushare makes its own.
  enabled: false

agent:
  # -- The nodes that gpushare serves.
  nodeSelector:
    gpushare.io/enabled: "true"
  # -- GPU nodes are often tainted, so the agent tolerates everything.
  tolerations:
    - operator: Exists
  # -- For the agents' pods.
  podAnnotations: {}
  # -- For the agents' pods.
  podLabels: {}
  # -- More variables for their containers, as in `- {name: NO_PROXY, value: .svc}`.
  env: []
  # -- Their affinity, as in a pod's spec.
  affinity: {}
  # -- Without its agent, a node takes no GPU pod.
  priorityClassName: system-node-critical
  # -- On a busy node, the CPU request lets the agent register before a restarted kubelet fails pods.
  resources:
    requests: {cpu: 200m, memory: 128Mi}
    limits: {memory: 512Mi}
  # -- The kubelet's folder on the node.
  kubeletRoot: /var/lib/kubelet
  # -- Where the NVIDIA driver is on the node: /run/nvidia/driver under the GPU Operator's driver.
  driverRoot: /
  # -- Cards to leave out, by UUID or index.
  excludeGpus: []
  overuse:
    # -- What happens to a container that stays over its grant: warn or evict.
    action: warn
    # -- How long a container may stay over its grant first.
    graceSeconds: 60
  rdma:
    # -- Offer the node's RDMA NICs.
    enabled: true
    # -- The NICs to offer. Empty means all active ones.
    nics: []
    # -- Rates set by hand, as in `mlx5_bond_0: 400Gbps`.
    rates: {}
    # -- The node's folder that stands for /sys.
    sysfsRoot: /sys
    # -- Nodes with RDMA NICs and no GPUs, as in `gpushare.io/enabled: rdma`.
    # They get an agent without NVIDIA's RuntimeClass.
    onlyNodeSelector: {}

monitoring:
  # -- A PodMonitor. It needs the Prometheus Operator's CRDs.
  podMonitor: false
  # -- A PrometheusRule. It needs them too.
  alertRules: false
  # -- A PrometheusRule that records GPUs granted and used by quota, namespace and pod.
  recordingRules: false
  # -- A ConfigMap that Grafana's sidecar loads.
  dashboard: false
  # -- Labels by which Prometheus selects the PodMonitor and the rules.
  labels: {}

volcano:
  # -- Let pods with `schedulerName: volcano` be placed by Volcano. See docs/tasks/volcano.md.
  enabled: false
  # -- Where Volcano's scheduler runs. The NetworkPolicy lets only it call the extender.
  namespace: volcano-system

# -- Who may use the command line, as RBAC subjects: `- {kind: Group, name: researchers}`.
# They can read the spec of every pod in the cluster.
users: []

# -- What `gpushare specs`, `images` and `submit` offer. See docs/tasks/submitting-jobs.md.
catalogue:
  specs:
    - {name: small, gpuMemory: 4Gi}
    - {name: half, gpuMemory: 50%}
    - {name: whole, gpuCount: 1}
  images: []
