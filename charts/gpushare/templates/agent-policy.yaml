{{/* Takes (list new old own): CEL that holds when the two maps differ in no key but the own ones. */}}
{{- define "gpushare.sameExcept" -}}
{{- $new := index . 0 }}{{ $old := index . 1 }}{{ $own := toJson (index . 2) -}}
{{ $new }}.all(k, k in {{ $own }} || (k in {{ $old }} && {{ $new }}[k] == {{ $old }}[k])) && {{ $old }}.all(k, k in {{ $own }} || k in {{ $new }})
{{- end -}}

apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpushare-agent
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:gpushare-agent"
  variables:
    # The API server writes the pod's node into its token.
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([""])[0]
    - {name: deletes, expression: request.operation == "DELETE"}
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    - {name: labels, expression: "variables.new.metadata.?labels.orValue({})"}
    - {name: oldLabels, expression: "variables.old.metadata.?labels.orValue({})"}
  validations:
    - expression: >-
        !variables.deletes || (variables.node != "" &&
        variables.old.spec.?nodeName.orValue("") == variables.node &&
        "gpushare.io/grant" in variables.old.metadata.?annotations.orValue({}))
      message: a gpushare agent may evict only pods that hold a grant on its own node
      reason: Forbidden
    - expression: variables.deletes || variables.old.metadata.name == variables.node
      message: a gpushare agent may change only its own node
      reason: Forbidden
    {{- $memory := list "gpushare.io/gpu-memory" }}
    {{- $own := dict "metadata" (list "annotations" "labels" "managedFields" "resourceVersion") "metadata.?annotations.orValue({})" (list "gpushare.io/inventory") "status" (list "capacity" "allocatable") "status.?capacity.orValue({})" $memory "status.?allocatable.orValue({})" $memory }}
    - expression: >-
        variables.deletes || (variables.new.spec == variables.old.spec
        {{- range $field, $keys := $own }} &&
        {{ include "gpushare.sameExcept" (list (print "variables.new." $field) (print "variables.old." $field) $keys) }}
        {{- end }})
      message: a gpushare agent may change only gpushare.io/inventory and gpushare.io/gpu-memory
      reason: Forbidden
    {{- $label := `'^(gpushare[.]io/(card-mib|surveyed)|model[.]gpushare[.]io/.*)$'` }}
    - expression: >-
        variables.deletes || [[variables.labels, variables.oldLabels], [variables.oldLabels, variables.labels]].all(pair,
        pair[0].all(k, k.matches({{ $label }}) || (k in pair[1] && pair[0][k] == pair[1][k])))
      message: a gpushare agent may change only gpushare.io/inventory, gpushare.io/gpu-memory and the labels that describe cards
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpushare-agent
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
spec:
  policyName: gpushare-agent
  validationActions: [Deny]
