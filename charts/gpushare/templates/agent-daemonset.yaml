{{- $agent := .Values.agent }}
{{- $rdma := pick $agent.rdma "enabled" "nics" "rates" }}
{{- $settings := dict "deviceHandover" .Values.deviceHandover "driverRoot" $agent.driverRoot "excludeGpus" $agent.excludeGpus "overuse" $agent.overuse "rdma" $rdma }}
{{- $_ := set $settings "toolkitMode" (.Values.toolkitMode | default "auto") }}
{{- $_ := set $settings "cdiKind" (.Values.cdiKind | default "") }}
{{- if (.Values.compute | default dict).enabled }}{{ $_ := set $settings "compute" .Values.compute }}{{ end }}
{{- $sets := list (dict "name" "gpushare-agent" "nodes" $agent.nodeSelector "gpus" true) }}
{{- /* A pod with NVIDIA's RuntimeClass cannot start on a node without GPUs, so those get their own set. */}}
{{- with $agent.rdma.onlyNodeSelector }}
{{- $apart := false }}
{{- range $key, $value := . }}
{{- if and (hasKey $agent.nodeSelector $key) (ne (get $agent.nodeSelector $key) $value) }}
{{- $apart = true }}
{{- end }}
{{- end }}
{{- if not $apart }}
{{- fail "agent.rdma.onlyNodeSelector must give a label of agent.nodeSelector another value, so that no node matches both" }}
{{- end }}
{{- $sets = append $sets (dict "name" "gpushare-agent-rdma" "nodes" . "gpus" false) }}
{{- end }}
{{- $tickets := include "gpushare.servesTickets" . }}
{{- range $sets }}
{{- if $tickets }}
{{- $_ := set $settings "dra" (dict "daemonSet" .name "contextOverhead" (toString $.Values.contextOverhead)) }}
{{- end }}
{{- $driver := and .gpus (ne (clean $agent.driverRoot) "/") }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .name }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "gpushare.labels" $ | nindent 4 }}
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      {{- include "gpushare.selector" "agent" | nindent 6 }}
      gpushare.io/daemon-set: {{ .name }}
  # The kubelet fails pods that it admits with no plugin, so the new agent comes first.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  template:
    metadata:
      labels:
        {{- include "gpushare.podLabels" (list $ "agent" (dict "gpushare.io/daemon-set" .name)) | nindent 8 }}
      {{- with $agent.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: gpushare-agent
      # NVML reports the node's process IDs.
      hostPID: true
      enableServiceLinks: false
      {{- if and .gpus $.Values.runtimeClassName }}
      runtimeClassName: {{ $.Values.runtimeClassName }}
      {{- end }}
      {{- with $agent.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with $.Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .nodes }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $agent.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $agent.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if $tickets }}
      # 30 days. After an uninstall, pods with DRA tickets can end only while the agent stays.
      terminationGracePeriodSeconds: 2592000
      {{- else }}
      # Long enough for an Allocate that is waiting for the API server.
      terminationGracePeriodSeconds: 75
      {{- end }}
      containers:
        - name: agent
          image: {{ include "gpushare.image" $ }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - agent
            - --node=$(NODE_NAME)
            - {{ printf "--settings=%s" (toJson (merge (dict "nodeSelector" (.nodes | default dict)) $settings)) | quote }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: NVIDIA_VISIBLE_DEVICES, value: {{ ternary "all" "void" .gpus }}}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- with $agent.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9400}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
            terminationGracePeriodSeconds: 75
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            terminationGracePeriodSeconds: 75
          resources:
            {{- toYaml $agent.resources | nindent 12 }}
          securityContext:
            # Root owns the kubelet's sockets. No capability is needed beyond that.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            {{- if and .gpus (eq $.Values.deviceHandover "cdi") }}
            # Here the toolkit may read neither mounts nor, without this, the variable.
            capabilities: {drop: [ALL], add: [SYS_ADMIN]}
            {{- else }}
            capabilities: {drop: [ALL]}
            {{- end }}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: device-plugins, mountPath: /host/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /host/kubelet/pod-resources, readOnly: true}
            # Each pod's accounts are on a tmpfs that is mounted after the agent has started.
            - {name: pods, mountPath: /host/kubelet/pods, mountPropagation: HostToContainer}
            # Idle times outlast the agent here.
            - {name: run, mountPath: /host/run}
            {{- if $tickets }}
            - {name: plugins-registry, mountPath: /host/kubelet/plugins_registry}
            - {name: cdi, mountPath: /host/cdi}
            {{- end }}
            - {name: sysfs, mountPath: /host/sys, readOnly: true}
            - {name: dev, mountPath: /host/dev, readOnly: true}
            {{- if $driver }}
            - {name: driver, mountPath: /host/driver, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
            {{- if .gpus }}
            # For a toolkit that ignores the variable in unprivileged containers.
            - {name: all-gpus, mountPath: /var/run/nvidia-container-devices/all}
            {{- end }}
      volumes:
        {{- range list "device-plugins" "pod-resources" "pods" }}
        - name: {{ . }}
          hostPath: {path: {{ printf "%s/%s" $agent.kubeletRoot . | clean | quote }}, type: Directory}
        {{- end }}
        - name: run
          hostPath: {path: /run/gpushare, type: DirectoryOrCreate}
        {{- if $tickets }}
        - name: plugins-registry
          hostPath: {path: {{ printf "%s/plugins_registry" $agent.kubeletRoot | clean | quote }}, type: DirectoryOrCreate}
        - name: cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
        {{- end }}
        - name: sysfs
          hostPath: {path: {{ quote $agent.rdma.sysfsRoot }}, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        {{- if $driver }}
        - name: driver
          hostPath: {path: {{ quote $agent.driverRoot }}, type: Directory}
        {{- end }}
        {{- if .gpus }}
        - name: all-gpus
          hostPath: {path: /dev/null}
        {{- end }}
{{- end }}
