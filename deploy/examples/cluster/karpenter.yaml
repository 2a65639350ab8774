# Nodes with one T4, from zero. Karpenter needs its feature gate NodeOverlay=true.
# Take the figures from a running node of that type, and round them down.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: shared-t4
spec:
  template:
    metadata:
      labels:
        gpushare.io/enabled: "true"
        gpushare.io/card-mib: "14848"
        model.gpushare.io/tesla: "true"
        model.gpushare.io/t4: "true"
        nvidia.com/gpu.deploy.device-plugin: "false"
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: gpu}
      requirements:
        - {key: node.kubernetes.io/instance-type, operator: In, values: [g4dn.2xlarge]}
      taints:
        - {key: nvidia.com/gpu, effect: NoSchedule}
  # A pod that waits for its quota looks like one that needs a node, so set a ceiling.
  limits:
    cpu: 64
---
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: shared-t4
spec:
  requirements:
    - {key: karpenter.sh/nodepool, operator: In, values: [shared-t4]}
  capacity:
    gpushare.io/gpu-memory: 14848Mi
    gpushare.io/gpu-memory-blocks: "58"
