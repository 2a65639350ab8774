# gpushare writes the resources into this template, so Kueue charges 1Gi. See ../cluster/kueue.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: queued
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  suspend: true
  template:
    metadata:
      annotations:
        gpushare.io/gpu-memory: 1Gi
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [nvidia-smi]
          resources:
            limits:
              nvidia.com/gpu: 1
