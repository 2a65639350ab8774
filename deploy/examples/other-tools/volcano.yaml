# Written for Volcano's vGPU: 2048 MiB.
apiVersion: v1
kind: Pod
metadata:
  name: volcano
spec:
  schedulerName: volcano
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, infinity]
      resources:
        limits:
          volcano.sh/vgpu-number: 1
          volcano.sh/vgpu-memory: 2048
