{{- /* Without handles, a reboot can leave a pod that its kubelet neither starts nor fails. */ -}}
{{- $evicts := or (eq .Values.agent.overuse.action "evict") (has .Values.deviceHandover (list "runtime" "dra")) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpushare-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
---
# RBAC cannot name "its own node". The admission policy gpushare-agent narrows these writes to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpushare-agent
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if $evicts }}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- end }}
  {{- if include "gpushare.onOpenShift" . }}
  # The one stock SCC that allows host paths, the host's process IDs and a seccomp profile.
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpushare-agent
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpushare-agent}
subjects:
  - {kind: ServiceAccount, name: gpushare-agent, namespace: {{ .Release.Namespace }}}
