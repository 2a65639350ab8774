# A resource limit asks too, for tools that cannot write annotations.
apiVersion: batch/v1
kind: Job
metadata:
  name: resource-limit
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [nvidia-smi]
          resources:
            limits:
              gpushare.io/gpu-memory: 4Gi
