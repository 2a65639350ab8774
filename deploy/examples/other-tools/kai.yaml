# Written for KAI: a quarter of a GPU.
apiVersion: v1
kind: Pod
metadata:
  name: kai
  labels:
    kai.scheduler/queue: default-queue
  annotations:
    gpu-fraction: "0.25"
spec:
  schedulerName: kai-scheduler
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, infinity]
