# Two agents report for a node during an upgrade, so every rule takes the maximum.
groups:
  - name: gpushare
    rules:
      - alert: GpushareGpuUnavailable
        expr: max by (node, gpu, index) (gpushare_gpu_available) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.index }} of {{ $labels.node }} takes no new pods.
          description: "`kubectl describe node {{ $labels.node }}` gives the reason."
      - alert: GpushareNicUnavailable
        expr: max by (node, nic) (gpushare_nic_available) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: NIC {{ $labels.nic }} of {{ $labels.node }} takes no new pods.
          description: "`kubectl describe node {{ $labels.node }}` gives the reason."
      - alert: GpushareAgentNotRegistered
        expr: max by (node, resource) (gpushare_agent_registered) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The kubelet of {{ $labels.node }} has no plugin for {{ $labels.resource }}.
          description: Check that the kubelet runs and that agent.kubeletRoot is its folder.
      - alert: GpushareAgentGone
        expr: max by (node) (present_over_time(gpushare_agent_problems[30m])) unless max by (node) (gpushare_agent_problems)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent of {{ $labels.node }} has stopped reporting.
          description: Nothing is placed there. If the node was removed, this ends within 30 minutes.
      - alert: GpushareAllocateRefused
        expr: sum by (node) (increase(gpushare_agent_allocate_calls_total{result="refused"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The agent of {{ $labels.node }} refused a pod that was bound to it.
          description: The pod's status and the agent's log give the reason.
      - alert: GpushareContainerOverGrant
        expr: max by (namespace, pod, container) (gpushare_container_over_grant) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} uses more GPU memory than its grant."
          description: Container {{ $labels.container }} gets round the hook, and its neighbours may run out.
      - alert: GpushareContainerIdle
        expr: max by (namespace, pod, container) (gpushare_container_gpu_idle_seconds) > 7200
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has run nothing on its GPUs for {{ $value | humanizeDuration }}."
          description: Container {{ $labels.container }} still holds its grant. A quota's idle rule can reclaim it.
      - alert: GpushareNoLeader
        expr: (max(gpushare_leader) or vector(0)) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gpushare scheduler leads, so no GPU pod is placed.
          description: Check the pods of the Deployment gpushare-scheduler, and that they are scraped.
      - alert: GpushareUnreadableObjects
        expr: max by (kind) (gpushare_unreadable_objects) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The scheduler cannot read a {{ $labels.kind }}.
          description: It grants nothing on the node, or to the namespaces, that the object concerns.
      - alert: GpushareQuotaNearlyFull
        expr: max by (quota, model) (gpushare_quota_gpu_memory_used_bytes / (gpushare_quota_gpu_memory_limit_bytes > 0)) > 0.95
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Quota {{ $labels.quota }} is {{ $value | humanizePercentage }} used.
          description: Pods that would exceed it wait.
      - alert: GpusharePodsWaiting
        expr: max by (reason) (gpushare_waiting_pods{reason!="quota"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Pods have been waiting for an hour ({{ $labels.reason }}).
          description: Their events say what they lack.
