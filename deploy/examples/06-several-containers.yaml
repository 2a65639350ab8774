# Each container has a grant of its own. The init container ends before the others start, so the
# pod needs 6Gi at the most. The container that asks for nothing sees no GPU.
apiVersion: v1
kind: Pod
metadata:
  name: several-containers
  annotations:
    warm-up.gpushare.io/gpu-memory: 6Gi
    embedder.gpushare.io/gpu-memory: 2Gi
    model.gpushare.io/gpu-memory: 4Gi
spec:
  restartPolicy: Never
  initContainers:
    - name: warm-up
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [nvidia-smi]
    - name: embedder
      restartPolicy: Always
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, infinity]
  containers:
    - name: model
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [nvidia-smi]
    - name: reporter
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [printenv, NVIDIA_VISIBLE_DEVICES]
