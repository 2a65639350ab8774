{{- $system := list }}
{{- range list .Values.scheduler.priorityClassName .Values.agent.priorityClassName }}
{{- if hasPrefix "system-" . }}{{ $system = append $system . }}{{ end }}
{{- end }}
{{- /* Some releases of Helm drop a version's suffix. */}}
{{- $gke := or (contains "-gke" .Capabilities.KubeVersion.Version) (.Capabilities.APIVersions.Has "networking.gke.io/v1") }}
{{- if and $system $gke }}
# GKE admits system priority classes outside kube-system only under a quota that names them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpushare-critical-pods
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson (uniq $system) }}}
{{- end }}
