# Kueue holds back a workload with a resource that its queue lacks. So add this to Kueue's own
# configuration, as the blocks only repeat the memory:
#
#   resources:
#     excludeResourcePrefixes: [gpushare.io/gpu-memory-blocks]
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: shared
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: gpus
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory, gpushare.io/gpu-memory, gpushare.io/rdma-gbps]
      flavors:
        - name: shared
          resources:
            - {name: cpu, nominalQuota: 64}
            - {name: memory, nominalQuota: 256Gi}
            - {name: gpushare.io/gpu-memory, nominalQuota: 200Gi}
            - {name: gpushare.io/rdma-gbps, nominalQuota: 800}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
spec:
  clusterQueue: gpus
