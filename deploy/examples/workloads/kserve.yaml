# KServe picks its GPU image by nvidia.com/gpu, and passes the annotation on to the pod.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: kserve
spec:
  predictor:
    annotations:
      kserve-container.gpushare.io/gpu-memory: 6Gi
    model:
      modelFormat: {name: huggingface}
      storageUri: hf://Qwen/Qwen2.5-0.5B-Instruct
      args: [--gpu-memory-utilization=0.8]
      resources:
        limits:
          nvidia.com/gpu: 1
