# The controller copies the Notebook's own annotations to the pod, and not the template's.
# It leaves out keys that contain "notebook" or "kubectl".
apiVersion: kubeflow.org/v1
kind: Notebook
metadata:
  name: lab
  annotations:
    gpushare.io/gpu-memory: 1536Mi
spec:
  template:
    spec:
      containers:
        - name: lab
          image: ghcr.io/kubeflow/kubeflow/notebook-servers/jupyter-pytorch-cuda:v1.10.0
          resources:
            limits:
              nvidia.com/gpu: 1
