{{- define "gpushare.monitoringMetadata" -}}
namespace: {{ .Release.Namespace }}
labels:
  {{- merge (deepCopy .Values.monitoring.labels) (include "gpushare.labels" . | fromYaml) | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: gpushare
  {{- include "gpushare.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpushare
  podMetricsEndpoints:
    # The agent's namespace, pod and container labels name the workload, not the agent.
    - {port: metrics, honorLabels: true}
{{- end }}
{{- if .Values.monitoring.alertRules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpushare
  {{- include "gpushare.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.recordingRules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpushare-usage
  {{- include "gpushare.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/recording-rules.yaml" | nindent 2 }}
{{- end }}
