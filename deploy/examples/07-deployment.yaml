# The annotation goes on the template, not on the Deployment.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: deployment
spec:
  replicas: 2
  selector:
    matchLabels: {app: deployment}
  template:
    metadata:
      labels: {app: deployment}
      annotations:
        gpushare.io/gpu-memory: 1.5Gi
    spec:
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, infinity]
