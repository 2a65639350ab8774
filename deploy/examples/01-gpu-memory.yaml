# 4Gi of one GPU.
apiVersion: v1
kind: Pod
metadata:
  name: gpu-memory
  annotations:
    gpushare.io/gpu-memory: 4Gi
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [nvidia-smi]
