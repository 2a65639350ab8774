apiVersion: v2
name: gpushare
description: Share GPUs and RDMA NICs between pods, with memory limits that hold
type: application
version: 0.3.0
appVersion: 0.3.0
# The suffix admits vendor versions such as v1.31.2+k3s1 and v1.30.11-eks-56e63d8.
kubeVersion: ">=1.30.0-0"
keywords: [gpu, rdma, scheduler, device-plugin]
