# For eksctl: nodes with one T4, from zero. The tags tell Cluster Autoscaler what a node will have.
# Take the figures from a running node of that type, and round them down.
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata:
  name: my-cluster
  region: us-east-1
nodeGroups:
  - name: shared-t4
    instanceType: g4dn.2xlarge
    minSize: 0
    desiredCapacity: 0
    maxSize: 8
    labels:
      gpushare.io/enabled: "true"
      nvidia.com/gpu.deploy.device-plugin: "false"
    taints:
      - {key: nvidia.com/gpu, value: "true", effect: NoSchedule}
    tags:
      k8s.io/cluster-autoscaler/enabled: "true"
      k8s.io/cluster-autoscaler/my-cluster: owned
      k8s.io/cluster-autoscaler/node-template/label/gpushare.io/enabled: "true"
      k8s.io/cluster-autoscaler/node-template/label/gpushare.io/card-mib: "14848"
      k8s.io/cluster-autoscaler/node-template/label/model.gpushare.io/tesla: "true"
      k8s.io/cluster-autoscaler/node-template/label/model.gpushare.io/t4: "true"
      k8s.io/cluster-autoscaler/node-template/resources/gpushare.io/gpu-memory: 14848Mi
      k8s.io/cluster-autoscaler/node-template/resources/gpushare.io/gpu-memory-blocks: "58"
      k8s.io/cluster-autoscaler/node-template/resources/nvidia.com/gpu: "0"
      k8s.io/cluster-autoscaler/node-template/taint/nvidia.com/gpu: "true:NoSchedule"
