# The chart with its default values, for Kubernetes 1.34. `make deploy` writes this file.
# Before applying it, set both images: see docs/tasks/installing.md.
apiVersion: v1
kind: Namespace
metadata:
  name: gpushare
  labels:
    # The agent needs host access.
    pod-security.kubernetes.io/enforce: privileged
---
# Source: gpushare/templates/scheduler-deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpushare-scheduler
  namespace: gpushare
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: gpushare
      app.kubernetes.io/component: scheduler

---
# Source: gpushare/templates/agent-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpushare-agent
  namespace: gpushare
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
---
# Source: gpushare/templates/scheduler-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpushare-scheduler
  namespace: gpushare
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
---
# Source: gpushare/templates/certificates.yaml
# The scheduler fills this in, so the chart renders the same every time.
apiVersion: v1
kind: Secret
metadata:
  name: gpushare-certificates
  namespace: gpushare
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
type: Opaque

---
# Source: gpushare/templates/catalogue.yaml
# What the command line reads. Users' releases may differ from the chart's, so both have a version.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpushare-catalogue
  namespace: gpushare
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
data:
  installation.json: "{\"deviceHandover\":\"envvar\",\"maxPodsPerGpu\":0,\"namespace\":\"gpushare\",\"placesGangs\":true,\"release\":\"gpushare\",\"runtimeClassName\":\"nvidia\",\"supervisesJobs\":true,\"tolerations\":[{\"effect\":\"NoSchedule\",\"key\":\"nvidia.com/gpu\",\"operator\":\"Exists\"}],\"translates\":false,\"version\":1,\"volcano\":false}"
  catalogue.json: "{\"images\":[],\"specs\":[{\"gpuMemory\":\"4Gi\",\"name\":\"small\"},{\"gpuMemory\":\"50%\",\"name\":\"half\"},{\"gpuCount\":1,\"name\":\"whole\"}],\"version\":1}"

---
# Source: gpushare/templates/scheduler-config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpushare-scheduler
  namespace: gpushare
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
data:
  gpushare.yaml: |
    admission:
      contextOverhead: auto
      deviceHandover: envvar
      hideGpus:
        enabled: false
        exemptNamespaces:
        - kube-system
        - gpu-operator
      image: gpushare:0.3.0
      imagePullPolicy: IfNotPresent
      imagePullSecrets: []
      runtimeClassName: nvidia
      strictAffinity: false
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      translate: false
      volcano: false
    placement:
      policy: pack
      maxPodsPerGpu: 0
      contextOverhead: "auto"
    queue:
      patienceSeconds: 300
    tickets: true
    certManager: false
    certificateSeconds: 7776000
  kube-scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: true
      resourceNamespace: gpushare
      resourceName: gpushare-scheduler
      leaseDuration: 12s
      renewDeadline: 10s
      retryPeriod: 750ms
    clientConnection: {qps: 500, burst: 1000}
    # Packing is only as good as the nodes that it is shown.
    percentageOfNodesToScore: 100
    podMaxBackoffSeconds: 4
    profiles:
      - schedulerName: gpushare-scheduler
        plugins:
          score:
            # These prefer empty nodes, and would undo packing.
            disabled:
              - name: NodeResourcesFit
              - name: NodeResourcesBalancedAllocation
        pluginConfig:
          # Only a pod's own spread constraints count.
          - name: PodTopologySpread
            args: {defaultingType: List, defaultConstraints: []}
    extenders:
      - urlPrefix: http://127.0.0.1:8888
        filterVerb: filter
        prioritizeVerb: prioritize
        preemptVerb: preempt
        bindVerb: bind
        weight: 1
        nodeCacheCapable: true
        httpTimeout: 30s
        # Otherwise a refused bind would fall through to a binder that grants nothing.
        ignorable: false

---
# Source: gpushare/templates/crds.yaml
# Generated by `make deploy`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
  name: gpuquotas.gpushare.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false
spec:
  group: gpushare.io
  scope: Cluster
  names:
    kind: GPUQuota
    plural: gpuquotas
    singular: gpuquota
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              namespaces:
                type: array
                items:
                  type: string
                description: Member namespaces, by name.
              namespaceSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          type: array
                          items:
                            type: string
                      x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
                description: More member namespaces, by label. An empty selector matches all.
              gpuMemory:
                x-kubernetes-int-or-string: true
                description: GPU memory, such as 200Gi.
              rdmaBandwidth:
                x-kubernetes-int-or-string: true
                description: RDMA bandwidth, such as 800Gbps.
              guaranteed:
                type: object
                properties:
                  gpuMemory:
                    x-kubernetes-int-or-string: true
                    description: GPU memory, such as 200Gi.
                  rdmaBandwidth:
                    x-kubernetes-int-or-string: true
                    description: RDMA bandwidth, such as 800Gbps.
                x-kubernetes-preserve-unknown-fields: true
                description: What its pods may take back from pods that borrow. Use beyond it is borrowed.
              models:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                description: 'Tighter caps on GPU memory by model, such as H100: 80Gi.'
              idle:
                type: object
                properties:
                  after:
                    x-kubernetes-int-or-string: true
                    description: How long a pod may run nothing on its GPUs, such as 2h.
                  action:
                    type: string
                    description: 'warn, or evict: after the warning, and only for a pod that waits.'
                x-kubernetes-preserve-unknown-fields: true
                description: What becomes of pods that leave GPUs idle.
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            description: What the members hold now.
            properties:
              gpuMemory:
                type: string
              rdmaBandwidth:
                type: string
              models:
                type: object
                additionalProperties:
                  type: string
              borrowed:
                type: object
                description: The part of it that is beyond the guarantee.
                properties:
                  gpuMemory:
                    type: string
                  rdmaBandwidth:
                    type: string
              pods:
                type: integer
              problem:
                type: string
                description: Why the quota cannot be read, and so grants nothing.
    additionalPrinterColumns:
    - name: Memory-Used
      type: string
      jsonPath: .status.gpuMemory
    - name: Memory-Limit
      type: string
      jsonPath: .spec.gpuMemory
    - name: RDMA-Used
      type: string
      jsonPath: .status.rdmaBandwidth
    - name: RDMA-Limit
      type: string
      jsonPath: .spec.rdmaBandwidth
    - name: Pods
      type: string
      jsonPath: .status.pods
    - name: Guaranteed
      type: string
      jsonPath: .spec.guaranteed.gpuMemory
    - name: Borrowed
      type: string
      jsonPath: .status.borrowed.gpuMemory
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
---
# Source: gpushare/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
  name: gpupools.gpushare.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false
spec:
  group: gpushare.io
  scope: Cluster
  names:
    kind: GPUPool
    plural: gpupools
    singular: gpupool
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              namespaces:
                type: array
                items:
                  type: string
                description: Member namespaces, by name.
              namespaceSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          type: array
                          items:
                            type: string
                      x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
                description: More member namespaces, by label. An empty selector matches all.
              nodeSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          type: array
                          items:
                            type: string
                      x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
                description: The nodes that only members may use.
              spillOver:
                type: boolean
                description: Members may also use nodes in no pool.
            x-kubernetes-preserve-unknown-fields: true
    additionalPrinterColumns:
    - name: Nodes
      type: string
      jsonPath: .spec.nodeSelector.matchLabels
    - name: Namespaces
      type: string
      jsonPath: .spec.namespaces
    - name: Spill-Over
      type: string
      jsonPath: .spec.spillOver
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp

---
# Source: gpushare/templates/agent-rbac.yaml
# RBAC cannot name "its own node". The admission policy gpushare-agent narrows these writes to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpushare-agent
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
# Source: gpushare/templates/dra.yaml
# The policies below narrow its writes to its own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpushare-agent-tickets
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [delete]}
  # To have the kubelet try a pod's tickets again.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # To tell an upgrade from an uninstall.
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [gpushare-agent, gpushare-agent-rdma], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: ["gpushare"], verbs: [get]}
---
# Source: gpushare/templates/dra.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpushare-scheduler-tickets
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list, watch, create]}
  # The templates' owner.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [gpushare-scheduler], verbs: [list, watch]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
---
# Source: gpushare/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpushare-scheduler
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
rules:
  # kube-scheduler. Its built-in role would also let it take the default scheduler's Lease.
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch]
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status, persistentvolumes, persistentvolumeclaims], verbs: [patch, update]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [get, list, watch]
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaims/status, resourceclaims/binding], verbs: [patch, update]}
  # From 1.36 it makes a claim, owned by the pod, for an extended resource that DRA serves.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/finalizers], verbs: [update]}
  # gpushare: it preempts pods, reads policy, and publishes its certificates.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [gpushare.io], resources: [gpuquotas, gpupools], verbs: [list, watch]}
  - {apiGroups: [gpushare.io], resources: [gpuquotas/status], verbs: [patch]}
  # It lifts its own scheduling gate, records on submit's Jobs why they ended, and ends those that
  # have failed. A policy narrows this.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [gpushare, gpushare-volcano]
    verbs: [list, watch, patch]
---
# Source: gpushare/templates/user-rbac.yaml
# What the command line reads across the cluster. Running jobs needs `edit` in a namespace too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpushare-user
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - apiGroups: [""]
    resources: [nodes, namespaces, pods, resourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [get, list]
  # For `jobs -A`. Their templates show no more than their pods do.
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list]}
  - apiGroups: [gpushare.io]
    resources: [gpuquotas, gpupools]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues, podgroups]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpushare-catalogue, volcano-scheduler-configmap]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [gpushare-scheduler]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [gpushare, gpushare-volcano]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get]
---
# Source: gpushare/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpushare-agent
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpushare-agent}
subjects:
  - {kind: ServiceAccount, name: gpushare-agent, namespace: gpushare}

---
# Source: gpushare/templates/dra.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpushare-agent-tickets
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpushare-agent-tickets}
subjects:
  - {kind: ServiceAccount, name: gpushare-agent, namespace: gpushare}
---
# Source: gpushare/templates/dra.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpushare-scheduler-tickets
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpushare-scheduler-tickets}
subjects:
  - {kind: ServiceAccount, name: gpushare-scheduler, namespace: gpushare}
---
# Source: gpushare/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpushare-scheduler
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpushare-scheduler}
subjects:
  - {kind: ServiceAccount, name: gpushare-scheduler, namespace: gpushare}
---
# Source: gpushare/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpushare-scheduler
  namespace: gpushare
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
rules:
  # It asks the agents which pods are idle.
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  # Creation cannot be limited by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpushare-scheduler], verbs: [get, update]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpushare-certificates], verbs: [list, watch, update]}
---
# Source: gpushare/templates/user-rbac.yaml
# For `top` and `doctor`. The proxy is granted here only, as it would reach any pod's ports.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpushare-user
  namespace: gpushare
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gpushare-scheduler]
    verbs: [get]

---
# Source: gpushare/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpushare-scheduler
  namespace: gpushare
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpushare-scheduler}
subjects:
  - {kind: ServiceAccount, name: gpushare-scheduler, namespace: gpushare}

---
# Source: gpushare/templates/scheduler-deployment.yaml
apiVersion: v1
kind: Service
metadata:
  name: gpushare
  namespace: gpushare
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  selector:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/component: scheduler
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
# Source: gpushare/templates/agent-daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpushare-agent
  namespace: gpushare
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpushare
      app.kubernetes.io/component: agent
      gpushare.io/daemon-set: gpushare-agent
  # The kubelet fails pods that it admits with no plugin, so the new agent comes first.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/name: gpushare
        gpushare.io/daemon-set: gpushare-agent
    spec:
      serviceAccountName: gpushare-agent
      # NVML reports the node's process IDs.
      hostPID: true
      enableServiceLinks: false
      runtimeClassName: nvidia
      priorityClassName: system-node-critical
      nodeSelector:
        gpushare.io/enabled: "true"
      tolerations:
        - operator: Exists
      # 30 days. After an uninstall, pods with DRA tickets can end only while the agent stays.
      terminationGracePeriodSeconds: 2592000
      containers:
        - name: agent
          image: gpushare:0.3.0
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --node=$(NODE_NAME)
            - "--settings={\"cdiKind\":\"\",\"deviceHandover\":\"envvar\",\"dra\":{\"contextOverhead\":\"auto\",\"daemonSet\":\"gpushare-agent\"},\"driverRoot\":\"/\",\"excludeGpus\":[],\"nodeSelector\":{\"gpushare.io/enabled\":\"true\"},\"overuse\":{\"action\":\"warn\",\"graceSeconds\":60},\"rdma\":{\"enabled\":true,\"nics\":[],\"rates\":{}},\"toolkitMode\":\"auto\"}"
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          ports:
            - {name: metrics, containerPort: 9400}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
            terminationGracePeriodSeconds: 75
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            terminationGracePeriodSeconds: 75
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 200m
              memory: 128Mi
          securityContext:
            # Root owns the kubelet's sockets. No capability is needed beyond that.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: device-plugins, mountPath: /host/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /host/kubelet/pod-resources, readOnly: true}
            # Each pod's accounts are on a tmpfs that is mounted after the agent has started.
            - {name: pods, mountPath: /host/kubelet/pods, mountPropagation: HostToContainer}
            # Idle times outlast the agent here.
            - {name: run, mountPath: /host/run}
            - {name: plugins-registry, mountPath: /host/kubelet/plugins_registry}
            - {name: cdi, mountPath: /host/cdi}
            - {name: sysfs, mountPath: /host/sys, readOnly: true}
            - {name: dev, mountPath: /host/dev, readOnly: true}
            # For a toolkit that ignores the variable in unprivileged containers.
            - {name: all-gpus, mountPath: /var/run/nvidia-container-devices/all}
      volumes:
        - name: device-plugins
          hostPath: {path: "/var/lib/kubelet/device-plugins", type: Directory}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}
        - name: pods
          hostPath: {path: "/var/lib/kubelet/pods", type: Directory}
        - name: run
          hostPath: {path: /run/gpushare, type: DirectoryOrCreate}
        - name: plugins-registry
          hostPath: {path: "/var/lib/kubelet/plugins_registry", type: DirectoryOrCreate}
        - name: cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
        - name: sysfs
          hostPath: {path: "/sys", type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: all-gpus
          hostPath: {path: /dev/null}

---
# Source: gpushare/templates/scheduler-deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpushare-scheduler
  namespace: gpushare
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: gpushare
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/component: scheduler
        app.kubernetes.io/name: gpushare
      annotations:
        checksum/config: c931bc53268ec3002ce30b9feac79ab165a0d851d6848661058f08d675aeb3b3
    spec:
      serviceAccountName: gpushare-scheduler
      priorityClassName: "system-cluster-critical"
      imagePullSecrets: []
      nodeSelector: {}
      tolerations: []
      terminationGracePeriodSeconds: 10
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: gpushare
              app.kubernetes.io/component: scheduler
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gpushare
          image: gpushare:0.3.0
          imagePullPolicy: IfNotPresent
          command: [gpushare, scheduler, --config, /etc/gpushare/gpushare.yaml]
          env:
            - name: GPUSHARE_POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: webhook, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
          startupProbe: &started
            httpGet: {path: /healthz, port: 8080}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: 8080}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 5
          livenessProbe: &alive
            httpGet: {path: /healthz, port: 8080}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 4
            terminationGracePeriodSeconds: 1
          resources: {"limits":{"memory":"2Gi"},"requests":{"cpu":"100m","memory":"256Mi"}}
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true}
          volumeMounts:
            - {name: config, mountPath: /etc/gpushare, readOnly: true}
            - {name: tmp, mountPath: /tmp}
        - name: kube-scheduler
          image: registry.k8s.io/kube-scheduler:v1.34.3
          imagePullPolicy: IfNotPresent
          command: [kube-scheduler, --config, /etc/gpushare/kube-scheduler.yaml, --secure-port=0]
          # It shares the extender's probes, so it gives up the Lease when the extender is down.
          startupProbe: *started
          livenessProbe: *alive
          resources: {"requests":{"cpu":"100m","memory":"128Mi"}}
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true}
          volumeMounts:
            - {name: config, mountPath: /etc/gpushare, readOnly: true}
      volumes:
        - name: config
          configMap: {name: gpushare-scheduler}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
---
# Source: gpushare/templates/admission-mutating.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpushare
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
  annotations:
    # AKS would otherwise take over each namespaceSelector, and Helm 4 then refuses to upgrade.
    admissions.enforcer/disabled: "true"
webhooks:
  # Stands first, so that the next one sees the pod too and runs again after other webhooks.
  - name: opted-pods.gpushare.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: gpushare
        namespace: gpushare
        path: /translate/pods
        port: 443
    namespaceSelector:
      matchExpressions:
        - {key: gpushare.io/nvidia-gpu, operator: Exists}
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: asks-another-tool
        expression: |-
          (object.spec.?initContainers.orValue([]) + object.spec.?containers.orValue([])).exists(c,
            [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
              amounts.exists(k, k.matches('^(nvidia.com/gpu([.]shared)?)$') && amounts[k] != '0'))) ||
          ['gpu-fraction', 'gpu-memory'].exists(k, k in object.?metadata.?annotations.orValue({})) ||
          object.?metadata.?annotations.orValue({}).exists(k,
            k.matches('^nvidia[.]com/container[.]([^.]+)[.]gpu-memory[.](request|limit)$')) ||
          (object.spec.?initContainers.orValue([]) + object.spec.?containers.orValue([])).exists(c,
            [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
              amounts.exists(k, k.matches('^(nvidia.com/gpu(mem|mem-percentage|cores)|volcano.sh/(v?gpu-(number|memory)|vgpu-memory-percentage)|aliyun.com/gpu-mem)$') && amounts[k] != '0')))
  # Fails closed, and is called only for new pods that ask.
  - name: pods.gpushare.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: gpushare
        namespace: gpushare
        path: /mutate/pods
        port: 443
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: asks
        expression: |-
          object.?metadata.?annotations.orValue({}).exists(k,
            k.matches('(?i)(^|[.])gpu[-_]?share([.]io)?/') &&
            !(k.matches('(^|[.])gpushare[.]io/(gpu-memory|gpu-count|rdma-bandwidth)$') && object.metadata.annotations[k] == '0')) ||
          object.?metadata.?labels.orValue({}).exists(k, k.matches('(^|[.])gpushare[.]io/(gpu-memory|gpu-count|rdma-bandwidth)$')) ||
          (object.spec.?initContainers.orValue([]) + object.spec.?containers.orValue([])).exists(c,
            [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
              amounts.exists(k, k.matches('(?i)(^|[.])gpu[-_]?share([.]io)?/') && amounts[k] != '0')))
  # Fails closed, and is called only when a size changes on a pod that has a grant.
  - name: resizes.gpushare.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: gpushare
        namespace: gpushare
        path: /mutate/resizes
        port: 443
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
    matchConditions:
      - name: size-is-new
        expression: |-
          'gpushare.io/grant' in oldObject.?metadata.?annotations.orValue({}) &&
          [object, oldObject].exists(pod, pod.?metadata.?annotations.orValue({}).exists(k,
            k.matches('^([a-z0-9-]+[.])?gpushare[.]io/gpu-memory$') &&
            object.?metadata.?annotations[?k] != oldObject.?metadata.?annotations[?k]))
  # Kueue charges a Job for its template. These fail closed, or the Job would pass uncharged.
  - name: opted-kueue-jobs.gpushare.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: gpushare
        namespace: gpushare
        path: /translate/queued-jobs
        port: 443
    namespaceSelector:
      matchExpressions:
        - {key: gpushare.io/nvidia-gpu, operator: Exists}
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs]}
    objectSelector:
      matchExpressions:
        - {key: kueue.x-k8s.io/queue-name, operator: Exists}
    matchConditions:
      # Kueue changes other parts of the template, to start and stop the Job.
      - name: containers-are-new
        expression: |-
          oldObject == null || (object.spec.template.spec.?initContainers.orValue([]) + object.spec.template.spec.?containers.orValue([])) !=
            (oldObject.spec.template.spec.?initContainers.orValue([]) + oldObject.spec.template.spec.?containers.orValue([]))
      - name: asks
        expression: |-
          (object.spec.template.spec.?initContainers.orValue([]) + object.spec.template.spec.?containers.orValue([])).exists(c,
            [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
              amounts.exists(k, k.matches('^(nvidia.com/gpu([.]shared)?)$') && amounts[k] != '0'))) ||
          ['gpu-fraction', 'gpu-memory'].exists(k, k in object.spec.template.?metadata.?annotations.orValue({})) ||
          object.spec.template.?metadata.?annotations.orValue({}).exists(k,
            k.matches('^nvidia[.]com/container[.]([^.]+)[.]gpu-memory[.](request|limit)$')) ||
          (object.spec.template.spec.?initContainers.orValue([]) + object.spec.template.spec.?containers.orValue([])).exists(c,
            [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
              amounts.exists(k, k.matches('^(nvidia.com/gpu(mem|mem-percentage|cores)|volcano.sh/(v?gpu-(number|memory)|vgpu-memory-percentage)|aliyun.com/gpu-mem)$') && amounts[k] != '0')))
  - name: kueue-jobs.gpushare.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: gpushare
        namespace: gpushare
        path: /mutate/queued-jobs
        port: 443
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs]}
    objectSelector:
      matchExpressions:
        - {key: kueue.x-k8s.io/queue-name, operator: Exists}
    matchConditions:
      # Kueue changes other parts of the template, to start and stop the Job.
      - name: containers-are-new
        expression: |-
          oldObject == null || (object.spec.template.spec.?initContainers.orValue([]) + object.spec.template.spec.?containers.orValue([])) !=
            (oldObject.spec.template.spec.?initContainers.orValue([]) + oldObject.spec.template.spec.?containers.orValue([]))
      - name: asks
        expression: |-
          object.spec.template.?metadata.?annotations.orValue({}).exists(k,
            k.matches('(?i)(^|[.])gpu[-_]?share([.]io)?/') &&
            !(k.matches('(^|[.])gpushare[.]io/(gpu-memory|gpu-count|rdma-bandwidth)$') && object.spec.template.metadata.annotations[k] == '0')) ||
          object.spec.template.?metadata.?labels.orValue({}).exists(k, k.matches('(^|[.])gpushare[.]io/(gpu-memory|gpu-count|rdma-bandwidth)$')) ||
          (object.spec.template.spec.?initContainers.orValue([]) + object.spec.template.spec.?containers.orValue([])).exists(c,
            [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
              amounts.exists(k, k.matches('(?i)(^|[.])gpu[-_]?share([.]io)?/') && amounts[k] != '0')))
  # A pod that asks for "0" is to see no GPU. These fail open, as it must start while we are down.
  - name: opted-zero.gpushare.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: gpushare
        namespace: gpushare
        path: /mutate/hide-gpus
        port: 443
    namespaceSelector:
      matchExpressions:
        - {key: gpushare.io/nvidia-gpu, operator: Exists}
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: asks-for-zero
        expression: |-
          (object.spec.?initContainers.orValue([]) + object.spec.?containers.orValue([])).exists(c,
            c.?resources.?limits.orValue({}).exists(k, k.matches('^(nvidia.com/gpu|volcano.sh/vgpu-number)$') && c.resources.limits[k] == '0'))
      - name: has-no-request
        expression: "!('gpushare.io/request' in object.?metadata.?annotations.orValue({}))"
  - name: zero.gpushare.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: gpushare
        namespace: gpushare
        path: /mutate/hide-gpus
        port: 443
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: asks-for-zero
        expression: |-
          object.?metadata.?annotations.orValue({}).exists(k,
            k.matches('(^|[.])gpushare[.]io/gpu-(memory|count)$') && object.metadata.annotations[k] == '0') ||
          !(request.namespace in ["kube-system","gpu-operator","gpushare"]) &&
          (object.spec.?initContainers.orValue([]) + object.spec.?containers.orValue([])).exists(c,
            c.?resources.?limits.orValue({}).exists(k, k.matches('^(gpushare.io/gpu-memory)$') && c.resources.limits[k] == '0'))
      - name: has-no-request
        expression: "!('gpushare.io/request' in object.?metadata.?annotations.orValue({}))"
  # May fail open, because the policy gpushare-debug refuses what this would have mended.
  - name: debug.gpushare.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: gpushare
        namespace: gpushare
        path: /mutate/hide-gpus
        port: 443
    failurePolicy: Ignore
    timeoutSeconds: 5
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
    matchConditions:
      - name: has-a-request
        expression: "('gpushare.io/request' in object.?metadata.?annotations.orValue({}))"

---
# Source: gpushare/templates/admission-validating.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: gpushare
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
  annotations:
    # AKS would otherwise take over each namespaceSelector, and Helm 4 then refuses to upgrade.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: policies.gpushare.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: gpushare
        namespace: gpushare
        path: /validate/policies
        port: 443
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - {apiGroups: [gpushare.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [gpuquotas, gpupools]}
    matchConditions:
      - name: spec-is-new
        expression: oldObject == null || object.?spec.orValue({}) != oldObject.?spec.orValue({})
  # Only brings a mistake forward to kubectl apply. It may fail open, as each pod is checked again.
  - name: workloads.gpushare.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: gpushare
        namespace: gpushare
        path: /validate/workloads
        port: 443
    failurePolicy: Ignore
    timeoutSeconds: 3
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [daemonsets, deployments, replicasets, statefulsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [cronjobs, jobs]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [replicationcontrollers]}
    matchConditions:
      # Nobody reads what the built-in controllers are told.
      - name: not-from-a-controller
        expression: "!request.userInfo.username.startsWith('system:serviceaccount:kube-system:')"
      - name: asks
        expression: |-
          [object, object.spec.?jobTemplate.orValue(object)].exists(owner,
            owner.?metadata.?annotations.orValue({}).exists(k, k.matches('(?i)(^|[.])gpu[-_]?share([.]io)?/')) ||
            has(owner.spec.template) && (
              owner.spec.template.?metadata.?annotations.orValue({}).exists(k,
                k.matches('(?i)(^|[.])gpu[-_]?share([.]io)?/') &&
                !(k.matches('(^|[.])gpushare[.]io/(gpu-memory|gpu-count|rdma-bandwidth)$') && owner.spec.template.metadata.annotations[k] == '0')) ||
              owner.spec.template.?metadata.?labels.orValue({}).exists(k, k.matches('(^|[.])gpushare[.]io/(gpu-memory|gpu-count|rdma-bandwidth)$')) ||
              (owner.spec.template.spec.?initContainers.orValue([]) + owner.spec.template.spec.?containers.orValue([])).exists(c,
                [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
                  amounts.exists(k, k.matches('(?i)(^|[.])gpu[-_]?share([.]io)?/') && amounts[k] != '0')))))
  # Only warns, of a bound that becomes a default, or a quota on what is translated away.
  - name: namespace-rules.gpushare.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: gpushare
        namespace: gpushare
        path: /validate/namespace-rules
        port: 443
    failurePolicy: Ignore
    timeoutSeconds: 2
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [limitranges, resourcequotas]}
    matchConditions:
      - name: names-gpus
        expression: |-
          object.?spec.?hard.orValue({}).exists(k, k.contains('gpu')) ||
          object.?spec.?limits.orValue([]).exists(item,
            item.?defaultRequest.orValue({}).exists(k, k.matches('(?i)(^|[.])gpu[-_]?share([.]io)?/')))
  # Only warns, of a request that the object's queue would not count.
  - name: operator-kinds.gpushare.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service:
        name: gpushare
        namespace: gpushare
        path: /validate/operator-kinds
        port: 443
    failurePolicy: Ignore
    timeoutSeconds: 2
    rules:
      - {apiGroups: [kubeflow.org], apiVersions: ["*"], operations: [CREATE], resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]}
      - {apiGroups: [ray.io], apiVersions: ["*"], operations: [CREATE], resources: [rayclusters, rayjobs, rayservices]}
      - {apiGroups: [jobset.x-k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [jobsets]}
      - {apiGroups: [leaderworkerset.x-k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [leaderworkersets]}
      - {apiGroups: [workload.codeflare.dev], apiVersions: ["*"], operations: [CREATE], resources: [appwrappers]}
    objectSelector:
      matchExpressions:
        - {key: kueue.x-k8s.io/queue-name, operator: Exists}

---
# Source: gpushare/templates/scheduler-lease-priority.yaml
# A leader grants only on a fresh reading of its Lease, which must not queue behind its own binds.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: gpushare-lease
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  matchingPrecedence: 200
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: gpushare-scheduler, namespace: gpushare}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [gpushare]
          verbs: [create, get, update]

---
# Source: gpushare/templates/admission-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpushare-new-pods
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: asks
      expression: |-
        dyn(object).?metadata.?annotations.orValue({}).exists(k,
          k.matches('(?i)(^|[.])gpu[-_]?share([.]io)?/') &&
          !(k.matches('(^|[.])gpushare[.]io/(gpu-memory|gpu-count|rdma-bandwidth)$') && dyn(object).metadata.annotations[k] == '0')) ||
        dyn(object).?metadata.?labels.orValue({}).exists(k, k.matches('(^|[.])gpushare[.]io/(gpu-memory|gpu-count|rdma-bandwidth)$')) ||
        (dyn(object).spec.?initContainers.orValue([]) + dyn(object).spec.?containers.orValue([])).exists(c,
          [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
            amounts.exists(k, k.matches('(?i)(^|[.])gpu[-_]?share([.]io)?/') && amounts[k] != '0')))
  variables:
    - name: annotations
      expression: "object.?metadata.?annotations.orValue({})"
    - name: containers
      expression: "(dyn(object).spec.?initContainers.orValue([]) + dyn(object).spec.?containers.orValue([]))"
    - name: admitted
      expression: "('gpushare.io/request' in object.?metadata.?annotations.orValue({}))"
    - name: strays
      expression: |-
        variables.annotations.filter(k, k.matches('^[^./]+[.]gpushare[.]io/') &&
          !variables.containers.exists(c, c.name != 'gpushare-inject' && k.startsWith(c.name + '.')))
  validations:
    - expression: size(variables.strays) == 0
      messageExpression: >-
        'metadata.annotations[' + variables.strays[0] + ']: the pod has no container "' +
        variables.strays[0].split('.')[0] + '": it has ' +
        variables.containers.filter(c, c.name != 'gpushare-inject').map(c, string(c.name)).join(', ')
      message: an annotation NAME.gpushare.io/KEY names a container that the pod does not have
    - expression: '!variables.annotations.exists(k, (k == ''gpushare.io/grant'' || k.contains(''.grant.gpushare.io/'')))'
      message: only gpushare's scheduler writes a grant
    - expression: |-
        variables.admitted || !(
          variables.annotations.exists(k, k.matches('(^|[.])gpushare[.]io/(gpu-memory|gpu-count|rdma-bandwidth)$') &&
            variables.annotations[k].matches('^[^eE]*[1-9]')) ||
          (dyn(object).spec.?initContainers.orValue([]) + dyn(object).spec.?containers.orValue([])).exists(c,
            [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
              amounts.exists(k, k.matches('(?i)(^|[.])gpu[-_]?share([.]io)?/') && amounts[k] != '0'))))
      message: >-
        this pod asks for a GPU or RDMA, but gpushare's webhook did not see the request. If another
        webhook adds it, that one must run first: their configurations run in the order of their names
    - expression: |-
        !variables.admitted || (object.spec.?nodeName.orValue('') == '' &&
          object.spec.schedulerName in ['gpushare-scheduler', 'volcano'])
      message: another webhook set nodeName or schedulerName after gpushare's, so this pod would get no grant
    - expression: |-
        !variables.admitted || variables.containers.all(c,
          c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES').map(e,
            e.?value.orValue('') in ['void', '/var/run/nvidia-container-devices'] ||
            e.?valueFrom.?fieldRef.?fieldPath.orValue('') ==
              "metadata.annotations['devices.grant.gpushare.io/" + c.name + "']") == [true] ||
          c.?resources.?limits.orValue({}).exists(k,
            k.matches('^(nvidia[.]com/(gpu|mig-).*|volcano[.]sh/v?gpu-.*|aliyun[.]com/gpu-mem)$') &&
            c.resources.limits[k] != '0'))
      message: >-
        another webhook added a container or changed NVIDIA_VISIBLE_DEVICES after gpushare's last
        run, so a container could see GPUs that it was not granted
    - expression: |-
        !variables.admitted || !variables.annotations.exists(k,
          (k.matches('^nvidia[.]cdi[.]k8s[.]io(/|$)') || (variables.annotations[k].contains('nvidia') &&
            k.matches('^(cdi[.]k8s[.]io|(cdi-)?devices[.](nri[.]io|noderesource[.]dev|crio[.]io)|io[.]kubernetes[.]cri-o[.]Devices)([/.]|$)'))))
      message: another webhook added an annotation that names NVIDIA devices beyond the pod's grant
---
# Source: gpushare/templates/admission-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpushare-frozen
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
  variables:
    - name: after
      expression: "object.?metadata.?annotations.orValue({})"
    - name: before
      expression: "oldObject.?metadata.?annotations.orValue({})"
    - name: changed
      expression: |-
        variables.after == variables.before ? [] : (
          variables.before.filter(k, !(k in variables.after)) +
          variables.after.filter(k, !(k in variables.before) || variables.before[k] != variables.after[k])
        ).filter(k, (k.matches('(?i)(^|[.])gpu[-_]?share([.]io)?/') && k != 'gpushare.io/retry') ||
          (k in ['scheduling.k8s.io/group-name', 'scheduling.volcano.sh/queue-name'] &&
            'gpushare.io/grant' in variables.before))
    # The webhook resizes.gpushare.io has seen such a change, and has written the ask.
    - name: asksToGrow
      expression: |-
        request.?subResource.orValue('') == '' && 'gpushare.io/grant' in variables.before &&
        'gpushare.io/resize' in variables.after && variables.changed.exists(k, k.matches('^([a-z0-9-]+[.])?gpushare[.]io/gpu-memory$'))
    - name: answersResize
      expression: |-
        request.userInfo.username == 'system:serviceaccount:gpushare:gpushare-scheduler' &&
        'gpushare.io/resize' in variables.before && !('gpushare.io/resize' in variables.after)
    - name: forbidden
      expression: |-
        variables.changed.filter(k,
          k.matches('^([a-z0-9-]+[.])?gpushare[.]io/gpu-memory$') || k in ['gpushare.io/resize', 'gpushare.io/resize-refusal'] ?
            !(variables.asksToGrow || variables.answersResize) :
            !(variables.answersResize && (k == 'gpushare.io/grant' || k.startsWith('memory.grant.gpushare.io/'))))
  validations:
    - expression: size(variables.forbidden) == 0
      messageExpression: >-
        'metadata.annotations[' + variables.forbidden[0] +
        ']: what a pod asks for and is granted cannot be changed: delete the pod and create it again'
      message: what a pod asks for and is granted cannot be changed
    - expression: |-
        variables.after == variables.before || !('gpushare.io/request' in variables.before) ||
        !variables.after.exists(k, !(k in variables.before && variables.before[k] == variables.after[k]) &&
          (k.matches('^nvidia[.]cdi[.]k8s[.]io(/|$)') || (variables.after[k].contains('nvidia') &&
            k.matches('^(cdi[.]k8s[.]io|(cdi-)?devices[.](nri[.]io|noderesource[.]dev|crio[.]io)|io[.]kubernetes[.]cri-o[.]Devices)([/.]|$)'))))
      message: a pod has only the GPUs that it is granted, so no annotation may name NVIDIA devices
    - expression: |-
        !('gpushare.io/request' in variables.before) ||
        object.spec.?initContainers.orValue([]).filter(c, c.name == 'gpushare-inject').map(c, c.image) ==
        oldObject.spec.?initContainers.orValue([]).filter(c, c.name == 'gpushare-inject').map(c, c.image)
      message: the image of gpushare-inject, which installs the GPU memory limit, cannot be changed
---
# Source: gpushare/templates/admission-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpushare-debug
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  matchConditions:
    - name: has-a-request
      expression: "('gpushare.io/request' in oldObject.?metadata.?annotations.orValue({}))"
  variables:
    - name: added
      expression: |-
        object.spec.?ephemeralContainers.orValue([]).filter(c,
          !oldObject.spec.?ephemeralContainers.orValue([]).exists(old, old.name == c.name))
  validations:
    - expression: |-
        variables.added.all(c, c.?env.orValue([]).filter(e,
          e.name == 'NVIDIA_VISIBLE_DEVICES').map(e, e.?value.orValue('')) == ['void'])
      message: >-
        an ephemeral container is granted no GPU, and gpushare's webhook did not answer: add
        --env NVIDIA_VISIBLE_DEVICES=void
    - expression: |-
        variables.added.all(c, !c.?volumeMounts.orValue([]).exists(m,
          m.name in ['gpushare-hook', 'gpushare-account'] || m.mountPath.contains('nvidia-container-devices')))
      message: an ephemeral container cannot mount the volumes that hold the GPU memory limit, or ask for a GPU by a mount
---
# Source: gpushare/templates/admission-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpushare-bindings
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings]}
  matchConditions:
    - name: not-our-scheduler
      expression: request.userInfo.username != 'system:serviceaccount:gpushare:gpushare-scheduler'
  validations:
    - expression: |-
        !object.?metadata.?annotations.orValue({}).exists(k,
          k in ['gpushare.io/request', 'gpushare.io/grant'] || k.contains('.grant.gpushare.io/'))
      message: only gpushare's scheduler may bind a pod with a grant

---
# Source: gpushare/templates/agent-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpushare-agent
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:gpushare:gpushare-agent"
  variables:
    # The API server writes the pod's node into its token.
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([""])[0]
    - {name: deletes, expression: request.operation == "DELETE"}
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    - {name: labels, expression: "variables.new.metadata.?labels.orValue({})"}
    - {name: oldLabels, expression: "variables.old.metadata.?labels.orValue({})"}
  validations:
    - expression: >-
        !variables.deletes || (variables.node != "" &&
        variables.old.spec.?nodeName.orValue("") == variables.node &&
        "gpushare.io/grant" in variables.old.metadata.?annotations.orValue({}))
      message: a gpushare agent may evict only pods that hold a grant on its own node
      reason: Forbidden
    - expression: variables.deletes || variables.old.metadata.name == variables.node
      message: a gpushare agent may change only its own node
      reason: Forbidden
    - expression: >-
        variables.deletes || (variables.new.spec == variables.old.spec &&
        variables.new.metadata.all(k, k in ["annotations","labels","managedFields","resourceVersion"] || (k in variables.old.metadata && variables.new.metadata[k] == variables.old.metadata[k])) && variables.old.metadata.all(k, k in ["annotations","labels","managedFields","resourceVersion"] || k in variables.new.metadata) &&
        variables.new.metadata.?annotations.orValue({}).all(k, k in ["gpushare.io/inventory"] || (k in variables.old.metadata.?annotations.orValue({}) && variables.new.metadata.?annotations.orValue({})[k] == variables.old.metadata.?annotations.orValue({})[k])) && variables.old.metadata.?annotations.orValue({}).all(k, k in ["gpushare.io/inventory"] || k in variables.new.metadata.?annotations.orValue({})) &&
        variables.new.status.all(k, k in ["capacity","allocatable"] || (k in variables.old.status && variables.new.status[k] == variables.old.status[k])) && variables.old.status.all(k, k in ["capacity","allocatable"] || k in variables.new.status) &&
        variables.new.status.?allocatable.orValue({}).all(k, k in ["gpushare.io/gpu-memory"] || (k in variables.old.status.?allocatable.orValue({}) && variables.new.status.?allocatable.orValue({})[k] == variables.old.status.?allocatable.orValue({})[k])) && variables.old.status.?allocatable.orValue({}).all(k, k in ["gpushare.io/gpu-memory"] || k in variables.new.status.?allocatable.orValue({})) &&
        variables.new.status.?capacity.orValue({}).all(k, k in ["gpushare.io/gpu-memory"] || (k in variables.old.status.?capacity.orValue({}) && variables.new.status.?capacity.orValue({})[k] == variables.old.status.?capacity.orValue({})[k])) && variables.old.status.?capacity.orValue({}).all(k, k in ["gpushare.io/gpu-memory"] || k in variables.new.status.?capacity.orValue({})))
      message: a gpushare agent may change only gpushare.io/inventory and gpushare.io/gpu-memory
      reason: Forbidden
    - expression: >-
        variables.deletes || [[variables.labels, variables.oldLabels], [variables.oldLabels, variables.labels]].all(pair,
        pair[0].all(k, k.matches('^(gpushare[.]io/(card-mib|surveyed)|model[.]gpushare[.]io/.*)$') || (k in pair[1] && pair[0][k] == pair[1][k])))
      message: a gpushare agent may change only gpushare.io/inventory, gpushare.io/gpu-memory and the labels that describe cards
      reason: Forbidden
---
# Source: gpushare/templates/dra.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpushare-agent-tickets
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, DELETE], resources: [resourceslices]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:gpushare:gpushare-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([""])[0]
    - {name: wakes, expression: request.operation == "UPDATE"}
    - {name: new, expression: dyn(object)}
    - {name: old, expression: "request.operation == 'CREATE' ? dyn(object) : dyn(oldObject)"}
  validations:
    - expression: variables.node != "" && variables.old.spec.?nodeName.orValue("") == variables.node
      message: a gpushare agent may change only the tickets and pods of its own node
      reason: Forbidden
    - expression: variables.wakes || variables.old.spec.driver == "gpushare.io"
      message: a gpushare agent may change only the slices of the driver gpushare.io
      reason: Forbidden
    - expression: >-
        !variables.wakes || (variables.new.status == variables.old.status &&
        variables.old.spec.?resourceClaims.orValue([]).exists(claim,
        claim.?resourceClaimTemplateName.orValue("") == "gpushare-ticket") &&
        variables.new.metadata.all(k, k in ["annotations","managedFields","resourceVersion"] || (k in variables.old.metadata && variables.new.metadata[k] == variables.old.metadata[k])) && variables.old.metadata.all(k, k in ["annotations","managedFields","resourceVersion"] || k in variables.new.metadata) &&
        variables.new.metadata.?annotations.orValue({}).all(k, k in ["gpushare.io/retry"] || (k in variables.old.metadata.?annotations.orValue({}) && variables.new.metadata.?annotations.orValue({})[k] == variables.old.metadata.?annotations.orValue({})[k])) && variables.old.metadata.?annotations.orValue({}).all(k, k in ["gpushare.io/retry"] || k in variables.new.metadata.?annotations.orValue({})))
      message: a gpushare agent may change only gpushare.io/retry, and only on a pod with a ticket
      reason: Forbidden
---
# Source: gpushare/templates/dra.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpushare-tickets
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [resourceclaims/status]}
  validations:
    - expression: >-
        size(object.status.?reservedFor.orValue([])) < 2 ||
        !object.status.?allocation.?devices.?results.orValue([]).exists(result, result.driver == "gpushare.io")
      message: this claim is another pod's gpushare ticket, and cannot be shared
      reason: Forbidden

---
# Source: gpushare/templates/scheduler-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpushare-scheduler
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [UPDATE], resources: [jobs]}
  matchConditions:
    - name: from-the-scheduler
      expression: request.userInfo.username == "system:serviceaccount:gpushare:gpushare-scheduler"
  variables:
    - {name: new, expression: dyn(object).spec}
    - {name: old, expression: dyn(oldObject).spec}
    - name: liftsOwnGate
      expression: >-
        variables.old.?schedulingGates.orValue([]).exists(gate, gate.name == "gpushare.io/queue") &&
        variables.new.?schedulingGates.orValue([]).map(gate, gate.name) ==
        variables.old.schedulingGates.map(gate, gate.name).filter(name, name != "gpushare.io/queue") &&
        variables.new.all(k, k in ["schedulingGates"] || (k in variables.old && variables.new[k] == variables.old[k])) && variables.old.all(k, k in ["schedulingGates"] || k in variables.new)
  validations:
    - expression: 'variables.liftsOwnGate || "gpushare.io/job" in oldObject.metadata.?labels.orValue({})'
      message: gpushare's scheduler may change only the Jobs and pods of gpushare submit, and lift its own gate
      reason: Forbidden
    - expression: >-
        variables.liftsOwnGate ||
        variables.new.all(k, k in ["activeDeadlineSeconds","backoffLimit","parallelism"] || (k in variables.old && variables.new[k] == variables.old[k])) && variables.old.all(k, k in ["activeDeadlineSeconds","backoffLimit","parallelism"] || k in variables.new)
      message: gpushare's scheduler may change only activeDeadlineSeconds, backoffLimit and parallelism
      reason: Forbidden

---
# Source: gpushare/templates/admission-policies.yaml
# A new pod, as the last mutating webhook left it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpushare-new-pods
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  policyName: gpushare-new-pods
  validationActions: [Deny]
---
# Source: gpushare/templates/admission-policies.yaml
# A Binding writes the grant past this policy, since it is no update of the pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpushare-frozen
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  policyName: gpushare-frozen
  validationActions: [Deny]
---
# Source: gpushare/templates/admission-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpushare-debug
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  policyName: gpushare-debug
  validationActions: [Deny]
---
# Source: gpushare/templates/admission-policies.yaml
# The API server copies a Binding's annotations to its pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpushare-bindings
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  policyName: gpushare-bindings
  validationActions: [Deny]
---
# Source: gpushare/templates/agent-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpushare-agent
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  policyName: gpushare-agent
  validationActions: [Deny]

---
# Source: gpushare/templates/dra.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpushare-agent-tickets
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  policyName: gpushare-agent-tickets
  validationActions: [Deny]
---
# Source: gpushare/templates/dra.yaml
# The kubelet would give a second pod a prepared ticket's devices without asking the agent.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpushare-tickets
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  policyName: gpushare-tickets
  validationActions: [Deny]
---
# Source: gpushare/templates/scheduler-policy.yaml
# The scheduler's right to patch pods and Jobs would otherwise let it change any image.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpushare-scheduler
  labels:
    app.kubernetes.io/name: gpushare
    app.kubernetes.io/instance: gpushare
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  policyName: gpushare-scheduler
  validationActions: [Deny]
