{{- $catalogue := .Values.catalogue | default dict }}
{{- $installation := dict "version" 1 "namespace" .Release.Namespace "release" .Release.Name }}
{{- $_ := set $installation "maxPodsPerGpu" (int .Values.placement.maxPodsPerGpu) }}
{{- /* Older command lines read only sizes here, and their default is what auto assumes. */}}
{{- if ne (toString .Values.contextOverhead) "auto" }}
{{- $_ := set $installation "contextOverhead" (toString .Values.contextOverhead) }}
{{- end }}
{{- $_ := set $installation "runtimeClassName" .Values.runtimeClassName }}
{{- $_ := set $installation "tolerations" (.Values.admission.tolerations | default list) }}
{{- $_ := set $installation "volcano" (dig "enabled" false (.Values.volcano | default dict)) }}
{{- $_ := set $installation "translates" (.Values.admission.translate | default false) }}
{{- $_ := set $installation "supervisesJobs" true }}
{{- if .Values.driverLimits }}
{{- $_ := set $installation "driverLimits" true }}
{{- end }}
{{- if (.Values.compute | default dict).enabled }}
{{- $_ := set $installation "compute" true }}
{{- end }}
{{- $_ := set $installation "placesGangs" true }}
{{- $_ := set $installation "deviceHandover" .Values.deviceHandover }}
# What the command line reads. Users' releases may differ from the chart's, so both have a version.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpushare-catalogue
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
data:
  installation.json: {{ toJson $installation | quote }}
  catalogue.json: {{ toJson (dict "version" 1 "specs" ($catalogue.specs | default list) "images" ($catalogue.images | default list)) | quote }}
