{{- define "gpushare.schedulerConfig" -}}
{{- $shared := dict "image" (include "gpushare.image" .) "imagePullPolicy" .Values.image.pullPolicy "runtimeClassName" .Values.runtimeClassName "deviceHandover" .Values.deviceHandover "contextOverhead" (toString .Values.contextOverhead) "volcano" .Values.volcano.enabled -}}
{{- if include "gpushare.onOpenShift" . }}{{ $_ := set $shared "openshift" true }}{{ end -}}
{{- if .Values.driverLimits }}{{ $_ := set $shared "driverLimits" true }}{{ end -}}
{{- if (.Values.compute | default dict).enabled }}{{ $_ := set $shared "compute" true }}{{ end -}}
gpushare.yaml: |
  admission:
    {{- toYaml (merge $shared .Values.admission) | nindent 4 }}
  placement:
    policy: {{ .Values.placement.policy | default "pack" }}
    maxPodsPerGpu: {{ .Values.placement.maxPodsPerGpu }}
    contextOverhead: {{ .Values.contextOverhead | quote }}
  queue:
    patienceSeconds: {{ dig "patienceSeconds" 300 (.Values.queue | default dict) | int64 }}
  tickets: {{ ne (include "gpushare.servesTickets" .) "" }}
  certManager: {{ .Values.certManager.enabled }}
  certificateSeconds: {{ int .Values.scheduler.certificateSeconds }}
kube-scheduler.yaml: |
  apiVersion: kubescheduler.config.k8s.io/v1
  kind: KubeSchedulerConfiguration
  leaderElection:
    leaderElect: true
    resourceNamespace: {{ .Release.Namespace }}
    resourceName: gpushare-scheduler
    leaseDuration: 12s
    renewDeadline: 10s
    retryPeriod: 750ms
  clientConnection: {qps: 500, burst: 1000}
  # Packing is only as good as the nodes that it is shown.
  percentageOfNodesToScore: 100
  podMaxBackoffSeconds: 4
  profiles:
    - schedulerName: gpushare-scheduler
      plugins:
        score:
          # These prefer empty nodes, and would undo packing.
          disabled:
            - name: NodeResourcesFit
            - name: NodeResourcesBalancedAllocation
      pluginConfig:
        # Only a pod's own spread constraints count.
        - name: PodTopologySpread
          args: {defaultingType: List, defaultConstraints: []}
  extenders:
    - urlPrefix: http://127.0.0.1:8888
      filterVerb: filter
      prioritizeVerb: prioritize
      preemptVerb: preempt
      bindVerb: bind
      weight: 1
      nodeCacheCapable: true
      httpTimeout: 30s
      # Otherwise a refused bind would fall through to a binder that grants nothing.
      ignorable: false
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpushare-scheduler
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpushare.labels" . | nindent 4 }}
data:
  {{- include "gpushare.schedulerConfig" . | nindent 2 }}
