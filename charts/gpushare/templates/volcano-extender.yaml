{{- if .Values.volcano.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: gpushare-volcano
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "gpushare.selector" "scheduler" | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: volcano}
---
# Volcano's extender plugin has neither TLS nor credentials.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpushare-volcano
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gpushare.selector" "scheduler" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # A policy closes every port that it does not name, so the webhooks and metrics are named.
    - ports: [{port: 8443}, {port: 8080}]
    - ports: [{port: 8889}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ .Values.volcano.namespace | quote }}}
          podSelector:
            matchLabels: {app: volcano-scheduler}
        # The other replica, which forwards to the leader.
        - podSelector:
            matchLabels:
              {{- include "gpushare.selector" "scheduler" | nindent 14 }}
{{- end }}
