# One pod with a rank on each of two GPUs. NCCL refuses two ranks on one GPU, so give several
# replicas whole GPUs, or keep them on different nodes by anti-affinity.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: pytorch
spec:
  nprocPerNode: "2"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template:
        metadata:
          annotations:
            gpushare.io/gpu-memory: 2Gi
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
              command: [torchrun, --no-python, python, -c, "import torch; print(torch.cuda.mem_get_info())"]
              resources:
                limits:
                  nvidia.com/gpu: 2
