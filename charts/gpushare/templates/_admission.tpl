{{/* CEL that the webhooks and the policies share. Each takes the name of a CEL variable. */}}

{{/* Whether a key is in our domain, or a likely misspelling of it. */}}
{{- define "gpushare.cel.isOurs" -}}
{{ . }}.matches('(?i)(^|[.])gpu[-_]?share([.]io)?/')
{{- end }}

{{/* Whether a key is one that gives an amount. */}}
{{- define "gpushare.cel.isAmount" -}}
{{ . }}.matches('(^|[.])gpushare[.]io/(gpu-memory|gpu-count|rdma-bandwidth)$')
{{- end }}

{{/* Whether a key is one that may be raised on a running pod. See model/resize/ask.py. */}}
{{- define "gpushare.cel.isSize" -}}
{{ . }}.matches('^([a-z0-9-]+[.])?gpushare[.]io/gpu-memory$')
{{- end }}

{{- define "gpushare.cel.annotations" -}}
{{ . }}.?metadata.?annotations.orValue({})
{{- end }}

{{- define "gpushare.cel.containers" -}}
({{ . }}.spec.?initContainers.orValue([]) + {{ . }}.spec.?containers.orValue([]))
{{- end }}

{{- define "gpushare.cel.hasRequest" -}}
('gpushare.io/request' in {{ include "gpushare.cel.annotations" . }})
{{- end }}

{{/* Whether a pod or a template has more than zero of any resource of ours. */}}
{{- define "gpushare.cel.hasResources" -}}
{{ include "gpushare.cel.containers" . }}.exists(c,
  [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
    amounts.exists(k, {{ include "gpushare.cel.isOurs" "k" }} && amounts[k] != '0')))
{{- end }}

{{/* Whether a pod or a template asks, or seems to try. A plain "0" does neither. */}}
{{- define "gpushare.cel.concernsUs" -}}
{{ include "gpushare.cel.annotations" . }}.exists(k,
  {{ include "gpushare.cel.isOurs" "k" }} &&
  !({{ include "gpushare.cel.isAmount" "k" }} && {{ . }}.metadata.annotations[k] == '0')) ||
{{ . }}.?metadata.?labels.orValue({}).exists(k, {{ include "gpushare.cel.isAmount" "k" }}) ||
{{ include "gpushare.cel.hasResources" . }}
{{- end }}

{{/* Takes (list "variable" "pattern of names"). */}}
{{- define "gpushare.cel.hasZeroLimit" -}}
{{ include "gpushare.cel.containers" (index . 0) }}.exists(c,
  c.?resources.?limits.orValue({}).exists(k, k.matches('^({{ index . 1 }})$') && c.resources.limits[k] == '0'))
{{- end }}

{{/* Whether a pod or a template is written for another sharing tool. See dialects.py. */}}
{{- define "gpushare.cel.inDialect" -}}
['gpu-fraction', 'gpu-memory'].exists(k, k in {{ include "gpushare.cel.annotations" . }}) ||
{{ include "gpushare.cel.annotations" . }}.exists(k,
  k.matches('^nvidia[.]com/container[.]([^.]+)[.]gpu-memory[.](request|limit)$')) ||
{{ include "gpushare.cel.hasResource" (list . "nvidia.com/gpu(mem|mem-percentage|cores)|volcano.sh/(v?gpu-(number|memory)|vgpu-memory-percentage)|aliyun.com/gpu-mem") }}
{{- end }}

{{/* Whether a namespace that opts in has it translated. */}}
{{- define "gpushare.cel.translatable" -}}
{{ include "gpushare.cel.hasResource" (list . "nvidia.com/gpu([.]shared)?") }} ||
{{ include "gpushare.cel.inDialect" . }}
{{- end }}

{{/* Whether it is ours in any namespace. Takes (list $ "variable"). */}}
{{- define "gpushare.cel.asks" -}}
{{ include "gpushare.cel.concernsUs" (index . 1) }}
{{- if (index . 0).Values.admission.translate }} ||
{{ include "gpushare.cel.inDialect" (index . 1) }}
{{- end }}
{{- end }}

{{/* Takes (list "variable" "pattern of names"). */}}
{{- define "gpushare.cel.hasResource" -}}
{{ include "gpushare.cel.containers" (index . 0) }}.exists(c,
  [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
    amounts.exists(k, k.matches('^({{ index . 1 }})$') && amounts[k] != '0')))
{{- end }}

{{/* Whether annotation k of that map has a runtime add devices. See visible_devices.py. */}}
{{- define "gpushare.cel.namesDevices" -}}
(k.matches('^nvidia[.]cdi[.]k8s[.]io(/|$)') || ({{ . }}[k].contains('nvidia') &&
  k.matches('^(cdi[.]k8s[.]io|(cdi-)?devices[.](nri[.]io|noderesource[.]dev|crio[.]io)|io[.]kubernetes[.]cri-o[.]Devices)([/.]|$)')))
{{- end }}

{{- define "gpushare.namespacesThatSeeGpus" -}}
{{ append (.Values.admission.hideGpus.exemptNamespaces | default list) .Release.Namespace | uniq | toJson }}
{{- end }}

{{- define "gpushare.optedNamespaces" -}}
namespaceSelector:
  matchExpressions:
    - {key: gpushare.io/nvidia-gpu, operator: Exists}
{{- end }}

{{/* What all our webhooks have in common. Takes (list $ "/path"). */}}
{{- define "gpushare.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  {{- include "gpushare.webhookClient" . | nindent 2 }}
{{- end }}
