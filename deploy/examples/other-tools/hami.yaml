# Written for HAMi: 3000 MiB. The share of compute is dropped, unless compute.enabled is set.
apiVersion: v1
kind: Pod
metadata:
  name: hami
spec:
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 3000
          nvidia.com/gpucores: 30
