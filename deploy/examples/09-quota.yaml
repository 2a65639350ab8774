# Two namespaces may hold this much between them. Pods beyond it wait.
apiVersion: gpushare.io/v1alpha1
kind: GPUQuota
metadata:
  name: research
spec:
  namespaces: [nlp, vision]
  gpuMemory: 200Gi
  rdmaBandwidth: 800Gbps
  models:
    H100: 80Gi
