{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpushare-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  gpushare.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
