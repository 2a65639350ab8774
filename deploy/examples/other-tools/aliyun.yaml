# Written for Aliyun gpushare: 3 GiB.
apiVersion: v1
kind: Pod
metadata:
  name: aliyun
spec:
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, infinity]
      resources:
        limits:
          aliyun.com/gpu-mem: 3
