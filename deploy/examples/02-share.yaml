# Half of whichever GPU it is given, on the least used one.
apiVersion: v1
kind: Pod
metadata:
  name: share
  annotations:
    gpushare.io/gpu-memory: 50%
    gpushare.io/placement: spread
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [nvidia-smi]
