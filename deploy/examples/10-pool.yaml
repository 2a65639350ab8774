# The nodes of one rack are set aside for one namespace, which runs nowhere else.
apiVersion: gpushare.io/v1alpha1
kind: GPUPool
metadata:
  name: lab
spec:
  nodeSelector:
    matchLabels: {rack: a}
  namespaces: [nlp]
  spillOver: false
