apiVersion: gpushare.io/v1alpha1
kind: GPUQuota
metadata: {name: research}
spec:
  namespaces: [nlp, vision]
  namespaceSelector:
    matchExpressions: [{key: group, operator: In, values: [lab]}]
  gpuMemory: 200Gi
  rdmaBandwidth: 800Gbps
  models: {H100: 80Gi, T4: 4096}
---
apiVersion: gpushare.io/v1alpha1
kind: GPUPool
metadata: {name: lab}
spec:
  nodeSelector:
    matchLabels: {rack: a}
    matchExpressions: [{key: retired, operator: DoesNotExist}]
  namespaces: [nlp]
  spillOver: true
