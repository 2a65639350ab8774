# 8Gi on each of two GPUs, and 100 Gb/s of RDMA in all.
apiVersion: v1
kind: Pod
metadata:
  name: rdma
  annotations:
    gpushare.io/gpu-memory: 8Gi
    gpushare.io/gpu-count: "2"
    gpushare.io/rdma-bandwidth: 100Gbps
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [ls, /dev/infiniband]
