apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpushare
  {{- include "gpushare.webhookMetadata" . | nindent 2 }}
webhooks:
  # Stands first, so that the next one sees the pod too and runs again after other webhooks.
  - name: opted-pods.gpushare.io
    {{- include "gpushare.webhook" (list . "/translate/pods") | nindent 4 }}
    {{- include "gpushare.optedNamespaces" . | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: asks-another-tool
        expression: |-
          {{- include "gpushare.cel.translatable" "object" | nindent 10 }}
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
          {{- include "gpushare.cel.asks" (list . "object") | nindent 10 }}
  # Fails closed, and is called only when a size changes on a pod that has a grant.
  - name: resizes.gpushare.io
    {{- include "gpushare.webhook" (list . "/mutate/resizes") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
    matchConditions:
      - name: size-is-new
        expression: |-
          'gpushare.io/grant' in {{ include "gpushare.cel.annotations" "oldObject" }} &&
          [object, oldObject].exists(pod, {{ include "gpushare.cel.annotations" "pod" }}.exists(k,
            {{ include "gpushare.cel.isSize" "k" }} &&
            object.?metadata.?annotations[?k] != oldObject.?metadata.?annotations[?k]))
  # Kueue charges a Job for its template. These fail closed, or the Job would pass uncharged.
  {{- range $opted := list true false }}
  - name: {{ ternary "opted-" "" $opted }}kueue-jobs.gpushare.io
    {{- include "gpushare.webhook" (list $ (ternary "/translate/queued-jobs" "/mutate/queued-jobs" $opted)) | nindent 4 }}
    {{- if $opted }}
    {{- include "gpushare.optedNamespaces" $ | nindent 4 }}
    {{- end }}
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs]}
    objectSelector:
      matchExpressions:
        - {key: kueue.x-k8s.io/queue-name, operator: Exists}
    matchConditions:
      # Kueue changes other parts of the template, to start and stop the Job.
      - name: containers-are-new
        expression: |-
          oldObject == null || {{ include "gpushare.cel.containers" "object.spec.template" }} !=
            {{ include "gpushare.cel.containers" "oldObject.spec.template" }}
      - name: asks
        expression: |-
          {{- ternary (include "gpushare.cel.translatable" "object.spec.template") (include "gpushare.cel.asks" (list $ "object.spec.template")) $opted | nindent 10 }}
  {{- end }}
  {{- if (.Values.volcano).enabled }}
  - name: opted-volcano-jobs.gpushare.io
    {{- include "gpushare.webhook" (list . "/translate/queued-jobs") | nindent 4 }}
    {{- include "gpushare.optedNamespaces" . | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - {apiGroups: [batch.volcano.sh], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [jobs]}
    matchConditions:
      - name: tasks-are-new
        expression: oldObject == null || object.?spec.?tasks.orValue([]) != oldObject.?spec.?tasks.orValue([])
      - name: asks-another-tool
        expression: |-
          object.?spec.?tasks.orValue([]).exists(task, task.?template.?spec.hasValue() && (
            {{- include "gpushare.cel.translatable" "task.template" | nindent 12 }}))
  {{- end }}
  # A pod that asks for "0" is to see no GPU. These fail open, as it must start while we are down.
  {{- range $opted := list true false }}
  - name: {{ ternary "opted-" "" $opted }}zero.gpushare.io
    {{- include "gpushare.webhook" (list $ "/mutate/hide-gpus") | nindent 4 }}
    {{- if $opted }}
    {{- include "gpushare.optedNamespaces" $ | nindent 4 }}
    {{- end }}
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: asks-for-zero
        expression: |-
          {{- if $opted }}
          {{- include "gpushare.cel.hasZeroLimit" (list "object" "nvidia.com/gpu|volcano.sh/vgpu-number") | nindent 10 }}
          {{- else }}
          {{ include "gpushare.cel.annotations" "object" }}.exists(k,
            k.matches('(^|[.])gpushare[.]io/gpu-(memory|count)$') && object.metadata.annotations[k] == '0') ||
          {{- /* A LimitRange may have written this limit, also into the agent's own pod. */}}
          !(request.namespace in {{ include "gpushare.namespacesThatSeeGpus" $ }}) &&
          {{- include "gpushare.cel.hasZeroLimit" (list "object" "gpushare.io/gpu-memory") | nindent 10 }}
          {{- end }}
      - name: has-no-request
        expression: {{ printf "!%s" (include "gpushare.cel.hasRequest" "object") | quote }}
  {{- end }}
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
          values: {{ include "gpushare.namespacesThatSeeGpus" . }}
    matchConditions:
      - name: has-no-request
        expression: {{ printf "!%s" (include "gpushare.cel.hasRequest" "object") | quote }}
  {{- end }}
