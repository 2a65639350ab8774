{{- /* Empty before 1.34. Not tied to the handover: pods keep their tickets when that changes. */}}
{{- define "gpushare.servesTickets" -}}
{{ if semverCompare ">=1.34-0" .Capabilities.KubeVersion.Version }}true{{ end }}
{{- end }}

{{- if and (eq .Values.deviceHandover "dra") (not (include "gpushare.servesTickets" .)) }}
{{- fail (printf "deviceHandover: dra needs Kubernetes 1.34, and this is %s: use runtime" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- if include "gpushare.servesTickets" . }}
{{- $dra := eq .Values.deviceHandover "dra" }}
{{- if $dra }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpushare-ticket
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
spec:
  selectors:
    - cel: {expression: device.driver == "gpushare.io"}
{{- end }}
---
# The policies below narrow its writes to its own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpushare-agent-tickets
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [{{ ternary "list, watch, create" "delete" $dra }}]}
  # To have the kubelet try a pod's tickets again.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # To tell an upgrade from an uninstall.
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [gpushare-agent, gpushare-agent-rdma], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [{{ quote .Release.Namespace }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpushare-scheduler-tickets
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list, watch, create]}
  # The templates' owner.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [gpushare-scheduler], verbs: [list, watch]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
{{- range list "agent" "scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpushare-{{ . }}-tickets
  labels:
    {{- include "gpushare.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpushare-{{ . }}-tickets}
subjects:
  - {kind: ServiceAccount, name: gpushare-{{ . }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
---
{{ include "gpushare.policyHead" (list . "gpushare-agent-tickets") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, DELETE], resources: [resourceslices]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:gpushare-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([""])[0]
    - {name: wakes, expression: request.operation == "UPDATE"}
    - {name: new, expression: dyn(object)}
    - {name: old, expression: "request.operation == 'CREATE' ? dyn(object) : dyn(oldObject)"}
  validations:
    - expression: variables.node != "" && variables.old.spec.?nodeName.orValue("") == variables.node
      message: a gpushare agent may change only the tickets and pods of its own node
      reason: Forbidden
    - expression: variables.wakes || variables.old.spec.driver == "gpushare.io"
      message: a gpushare agent may change only the slices of the driver gpushare.io
      reason: Forbidden
    {{- $own := dict "metadata" (list "annotations" "managedFields" "resourceVersion") "metadata.?annotations.orValue({})" (list "gpushare.io/retry") }}
    - expression: >-
        !variables.wakes || (variables.new.status == variables.old.status &&
        variables.old.spec.?resourceClaims.orValue([]).exists(claim,
        claim.?resourceClaimTemplateName.orValue("") == "gpushare-ticket")
        {{- range $field, $keys := $own }} &&
        {{ include "gpushare.sameExcept" (list (print "variables.new." $field) (print "variables.old." $field) $keys) }}
        {{- end }})
      message: a gpushare agent may change only gpushare.io/retry, and only on a pod with a ticket
      reason: Forbidden
---
# The kubelet would give a second pod a prepared ticket's devices without asking the agent.
{{ include "gpushare.policyHead" (list . "gpushare-tickets") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [resourceclaims/status]}
  validations:
    - expression: >-
        size(object.status.?reservedFor.orValue([])) < 2 ||
        !object.status.?allocation.?devices.?results.orValue([]).exists(result, result.driver == "gpushare.io")
      message: this claim is another pod's gpushare ticket, and cannot be shared
      reason: Forbidden
{{- end }}
