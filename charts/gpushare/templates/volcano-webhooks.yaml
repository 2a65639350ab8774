{{- if .Values.volcano.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpushare-volcano
  {{- include "gpushare.webhookMetadata" . | nindent 2 }}
webhooks:
  # Volcano copies a pod's annotations into its Binding, so other pods never wait for this.
  - name: bindings.volcano.gpushare.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      {{- include "gpushare.webhookClient" (list . "/mutate/bindings") | nindent 6 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}
    matchConditions:
      - name: has-a-request
        expression: {{ include "gpushare.cel.hasRequest" "object" | quote }}
      - name: not-our-scheduler
        expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:gpushare-scheduler'
  - name: jobs.volcano.gpushare.io
    {{- include "gpushare.webhook" (list . "/mutate/volcano-jobs") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - {apiGroups: [batch.volcano.sh], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [jobs]}
    matchConditions:
      - name: tasks-are-new
        expression: oldObject == null || object.?spec.?tasks.orValue([]) != oldObject.?spec.?tasks.orValue([])
      - name: asks
        expression: |-
          {{ include "gpushare.cel.annotations" "object" }}.exists(k, {{ include "gpushare.cel.isOurs" "k" }}) ||
          object.?spec.?tasks.orValue([]).exists(task, task.?template.?spec.hasValue() && (
            {{- include "gpushare.cel.asks" (list . "task.template") | nindent 12 }}))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: gpushare-volcano
  {{- include "gpushare.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: queues.volcano.gpushare.io
    {{- include "gpushare.webhook" (list . "/validate/volcano-queues") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - {apiGroups: [scheduling.volcano.sh], apiVersions: [v1beta1], operations: [CREATE, UPDATE], resources: [queues]}
    matchConditions:
      # Volcano's scheduler writes the root queue's capability itself.
      - name: not-the-root
        expression: object.metadata.?name.orValue('') != 'root'
      - name: spec-is-new
        expression: oldObject == null || object.?spec.orValue({}) != oldObject.?spec.orValue({})
      - name: names-our-resources
        expression: |-
          [object.?spec.?capability, object.?spec.?deserved, object.?spec.?guarantee.?resource].exists(amounts,
            amounts.orValue({}).exists(k, {{ include "gpushare.cel.isOurs" "k" }}))
{{- end }}
