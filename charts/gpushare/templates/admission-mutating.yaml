apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpushare
  {{- include "gpushare.webhookMetadata" . | nindent 2 }}
webhooks:
  # Fails closed, and is called only for new pods that ask.
  - name: pods.gpushare.io
    {{- include "gpushare.webhook" (list . "/mutate/pods") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: asks
        expression: |-
          {{- include "gpushare.cel.concernsUs" "object" | nindent 10 }}
  # May fail open, because the policy gpushare-debug refuses what this would have mended.
  - name: debug.gpushare.io
    {{- include "gpushare.webhook" (list . "/mutate/hide-gpus") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 5
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
    matchConditions:
      - name: has-a-request
        expression: {{ include "gpushare.cel.hasRequest" "object" | quote }}
  {{- if .Values.admission.hideGpus.enabled }}
  - name: hide-gpus.gpushare.io
    {{- include "gpushare.webhook" (list . "/mutate/hide-gpus") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ append (.Values.admission.hideGpus.exemptNamespaces | default list) .Release.Namespace | uniq | toJson }}
    matchConditions:
      - name: has-no-request
        expression: {{ printf "!%s" (include "gpushare.cel.hasRequest" "object") | quote }}
  {{- end }}
