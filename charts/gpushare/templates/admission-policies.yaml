{{- /* These run inside the API server, so they hold while gpushare is down. */ -}}

{{- /* Takes (list $ "name"). */ -}}
{{- define "gpushare.policyHead" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ index . 1 }}
  labels:
    {{- include "gpushare.labels" (index . 0) | nindent 4 }}
spec:
  policyName: {{ index . 1 }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ index . 1 }}
  labels:
    {{- include "gpushare.labels" (index . 0) | nindent 4 }}
{{- end }}

{{- define "gpushare.cel.isGrant" -}}
({{ . }} == 'gpushare.io/grant' || {{ . }}.contains('.grant.gpushare.io/'))
{{- end }}

# A new pod, as the last mutating webhook left it.
{{ include "gpushare.policyHead" (list . "gpushare-new-pods") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: asks
      expression: |-
        {{- include "gpushare.cel.concernsUs" "dyn(object)" | nindent 8 }}
  variables:
    - name: annotations
      expression: {{ include "gpushare.cel.annotations" "object" | quote }}
    - name: containers
      expression: {{ include "gpushare.cel.containers" "dyn(object)" | quote }}
    - name: admitted
      expression: {{ include "gpushare.cel.hasRequest" "object" | quote }}
    - name: strays
      expression: |-
        variables.annotations.filter(k, k.matches('^[^./]+[.]gpushare[.]io/') &&
          !variables.containers.exists(c, c.name != 'gpushare-inject' && k.startsWith(c.name + '.')))
  validations:
    - expression: size(variables.strays) == 0
      messageExpression: >-
        'metadata.annotations[' + variables.strays[0] + ']: the pod has no container "' +
        variables.strays[0].split('.')[0] + '": it has ' +
        variables.containers.filter(c, c.name != 'gpushare-inject').map(c, string(c.name)).join(', ')
      message: an annotation NAME.gpushare.io/KEY names a container that the pod does not have
    - expression: '!variables.annotations.exists(k, {{ include "gpushare.cel.isGrant" "k" | replace "'" "''" }})'
      message: only gpushare's scheduler writes a grant
    - expression: |-
        variables.admitted || !(
          variables.annotations.exists(k, {{ include "gpushare.cel.isAmount" "k" }} &&
            variables.annotations[k].matches('^[^eE]*[1-9]')) ||
          {{- include "gpushare.cel.hasResources" "dyn(object)" | nindent 10 }})
      message: >-
        this pod asks for a GPU or RDMA, but gpushare's webhook did not see the request. If another
        webhook adds it, that one must run first: their configurations run in the order of their names
    - expression: |-
        !variables.admitted || (object.spec.?nodeName.orValue('') == '' &&
          object.spec.schedulerName in ['gpushare-scheduler', 'volcano'])
      message: another webhook set nodeName or schedulerName after gpushare's, so this pod would get no grant
    - expression: |-
        !variables.admitted || variables.containers.all(c,
          c.?env.orValue([]).filter(e, e.name == 'NVIDIA_VISIBLE_DEVICES').map(e,
            e.?value.orValue('') in ['void', '/var/run/nvidia-container-devices'] ||
            e.?valueFrom.?fieldRef.?fieldPath.orValue('') ==
              "metadata.annotations['devices.grant.gpushare.io/" + c.name + "']") == [true] ||
          c.?resources.?limits.orValue({}).exists(k,
            k.matches('^(nvidia[.]com/(gpu|mig-).*|volcano[.]sh/v?gpu-.*|aliyun[.]com/gpu-mem)$') &&
            c.resources.limits[k] != '0'))
      message: >-
        another webhook added a container or changed NVIDIA_VISIBLE_DEVICES after gpushare's last
        run, so a container could see GPUs that it was not granted
    - expression: |-
        !variables.admitted || !variables.annotations.exists(k,
          {{- include "gpushare.cel.namesDevices" "variables.annotations" | nindent 10 }})
      message: another webhook added an annotation that names NVIDIA devices beyond the pod's grant
---
# A Binding writes the grant past this policy, since it is no update of the pod.
{{ include "gpushare.policyHead" (list . "gpushare-frozen") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
  variables:
    - name: after
      expression: {{ include "gpushare.cel.annotations" "object" | quote }}
    - name: before
      expression: {{ include "gpushare.cel.annotations" "oldObject" | quote }}
    - name: changed
      expression: |-
        variables.after == variables.before ? [] : (
          variables.before.filter(k, !(k in variables.after)) +
          variables.after.filter(k, !(k in variables.before) || variables.before[k] != variables.after[k])
        ).filter(k, ({{ include "gpushare.cel.isOurs" "k" }} && k != 'gpushare.io/retry') ||
          (k in ['scheduling.k8s.io/group-name', 'scheduling.volcano.sh/queue-name'] &&
            'gpushare.io/grant' in variables.before))
    # The webhook resizes.gpushare.io has seen such a change, and has written the ask.
    - name: asksToGrow
      expression: |-
        request.?subResource.orValue('') == '' && 'gpushare.io/grant' in variables.before &&
        'gpushare.io/resize' in variables.after && variables.changed.exists(k, {{ include "gpushare.cel.isSize" "k" }})
    - name: answersResize
      expression: |-
        request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gpushare-scheduler' &&
        'gpushare.io/resize' in variables.before && !('gpushare.io/resize' in variables.after)
    - name: forbidden
      expression: |-
        variables.changed.filter(k,
          {{ include "gpushare.cel.isSize" "k" }} || k in ['gpushare.io/resize', 'gpushare.io/resize-refusal'] ?
            !(variables.asksToGrow || variables.answersResize) :
            !(variables.answersResize && (k == 'gpushare.io/grant' || k.startsWith('memory.grant.gpushare.io/'))))
  validations:
    - expression: size(variables.forbidden) == 0
      messageExpression: >-
        'metadata.annotations[' + variables.forbidden[0] +
        ']: what a pod asks for and is granted cannot be changed: delete the pod and create it again'
      message: what a pod asks for and is granted cannot be changed
    - expression: |-
        variables.after == variables.before || !('gpushare.io/request' in variables.before
          {{- if .Values.admission.hideGpus.enabled }} ||
          !(request.namespace in {{ include "gpushare.namespacesThatSeeGpus" . }})
          {{- end }}) ||
        !variables.after.exists(k, !(k in variables.before && variables.before[k] == variables.after[k]) &&
          {{- include "gpushare.cel.namesDevices" "variables.after" | nindent 10 }})
      message: a pod has only the GPUs that it is granted, so no annotation may name NVIDIA devices
    - expression: |-
        !('gpushare.io/request' in variables.before) ||
        object.spec.?initContainers.orValue([]).filter(c, c.name == 'gpushare-inject').map(c, c.image) ==
        oldObject.spec.?initContainers.orValue([]).filter(c, c.name == 'gpushare-inject').map(c, c.image)
      message: the image of gpushare-inject, which installs the GPU memory limit, cannot be changed
---
{{ include "gpushare.policyHead" (list . "gpushare-debug") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  matchConditions:
    - name: has-a-request
      expression: {{ include "gpushare.cel.hasRequest" "oldObject" | quote }}
  variables:
    - name: added
      expression: |-
        object.spec.?ephemeralContainers.orValue([]).filter(c,
          !oldObject.spec.?ephemeralContainers.orValue([]).exists(old, old.name == c.name))
  validations:
    - expression: |-
        variables.added.all(c, c.?env.orValue([]).filter(e,
          e.name == 'NVIDIA_VISIBLE_DEVICES').map(e, e.?value.orValue('')) == ['void'])
      message: >-
        an ephemeral container is granted no GPU, and gpushare's webhook did not answer: add
        --env NVIDIA_VISIBLE_DEVICES=void
    - expression: |-
        variables.added.all(c, !c.?volumeMounts.orValue([]).exists(m,
          m.name in ['gpushare-hook', 'gpushare-account'] || m.mountPath.contains('nvidia-container-devices')))
      message: an ephemeral container cannot mount the volumes that hold the GPU memory limit, or ask for a GPU by a mount
---
# The API server copies a Binding's annotations to its pod.
{{ include "gpushare.policyHead" (list . "gpushare-bindings") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings]}
  matchConditions:
    - name: not-our-scheduler
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:gpushare-scheduler'
    {{- if (.Values.volcano).enabled }}
    # The webhook gpushare-volcano fails closed, and has written these annotations itself.
    - name: not-granted-by-the-webhook
      expression: {{ printf "!(request.?subResource.orValue('') == 'binding' && %s)" (include "gpushare.cel.hasRequest" "object") | quote }}
    {{- end }}
  validations:
    - expression: |-
        !{{ include "gpushare.cel.annotations" "object" }}.exists(k,
          k in ['gpushare.io/request', 'gpushare.io/grant'] || k.contains('.grant.gpushare.io/'))
      message: only gpushare's scheduler may bind a pod with a grant
