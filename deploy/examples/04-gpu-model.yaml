# 40Gi of an A100 or an H100.
apiVersion: v1
kind: Pod
metadata:
  name: gpu-model
  annotations:
    gpushare.io/gpu-memory: 40Gi
    gpushare.io/gpu-model: A100,H100
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [nvidia-smi]
