# vLLM sees a card of 12Gi. The CUDA context counts against that, so stay below its default of 0.9.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  replicas: 1
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
      annotations:
        gpushare.io/gpu-memory: 12Gi
    spec:
      # A Service named vllm would set VLLM_PORT to something that vLLM cannot read.
      enableServiceLinks: false
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.11.0
          args: [--model=Qwen/Qwen2.5-1.5B-Instruct, --gpu-memory-utilization=0.85]
          ports:
            - containerPort: 8000
          resources:
            limits:
              nvidia.com/gpu: 1
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
