apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpushare-scheduler
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpushare-scheduler
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
rules:
  # kube-scheduler. Its built-in role would also let it take the default scheduler's Lease.
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch]
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status, persistentvolumes, persistentvolumeclaims], verbs: [patch, update]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [get, list, watch]
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaims/status, resourceclaims/binding], verbs: [patch, update]}
  # From 1.36 it makes a claim, owned by the pod, for an extended resource that DRA serves.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/finalizers], verbs: [update]}
  # gpushare: it preempts pods, reads policy, and publishes its certificates.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [gpushare.io], resources: [gpuquotas, gpupools], verbs: [list, watch]}
  - {apiGroups: [gpushare.io], resources: [gpuquotas/status], verbs: [patch]}
  # It lifts its own scheduling gate, records on submit's Jobs why they ended, and ends those that
  # have failed. A policy narrows this.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  {{- if .Values.volcano.enabled }}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues, podgroups], verbs: [list, watch]}
  {{- end }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [gpushare, gpushare-volcano]
    verbs: [list, watch{{ if not .Values.certManager.enabled }}, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpushare-scheduler
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
rules:
  # It asks the agents which pods are idle.
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  # Creation cannot be limited by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpushare-scheduler], verbs: [get, update]}
  {{- if .Values.certManager.enabled }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpushare-tls], verbs: [list, watch]}
  {{- else }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpushare-certificates], verbs: [list, watch, update]}
  {{- end }}
  {{- if and .Values.scheduler.hostNetwork (include "gpushare.onOpenShift" .) }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [hostnetwork-v2], verbs: [use]}
  {{- end }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: gpushare-scheduler
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "gpushare.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: gpushare-scheduler}
subjects:
  - {kind: ServiceAccount, name: gpushare-scheduler, namespace: {{ $.Release.Namespace }}}
{{- end }}
