# Two whole GPUs. Add gpu-memory to take only that much of each.
apiVersion: v1
kind: Pod
metadata:
  name: whole-gpus
  annotations:
    gpushare.io/gpu-count: "2"
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [nvidia-smi]
