{{/* Object names are fixed: a cluster has one gpushare, as it has one set of resource names. */}}

{{- define "gpushare.labels" -}}
app.kubernetes.io/name: gpushare
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the component's name. */}}
{{- define "gpushare.selector" -}}
app.kubernetes.io/name: gpushare
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "gpushare.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Takes (list $ "/path"). The scheduler or cert-manager fills in caBundle. */}}
{{- define "gpushare.webhookClient" -}}
service:
  name: gpushare
  namespace: {{ (index . 0).Release.Namespace }}
  path: {{ index . 1 }}
  port: 443
{{- end }}

{{/* The metadata of a webhook configuration, below its name. */}}
{{- define "gpushare.webhookMetadata" -}}
labels:
  {{- include "gpushare.labels" . | nindent 2 }}
{{- if .Values.certManager.enabled }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/gpushare
{{- end }}
{{- end }}
