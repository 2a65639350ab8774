# In GPUs, where 1 is all of a card's memory. Each is recorded once a minute, so a period's
# GPU-hours are sum_over_time(RULE[30d]) / 60. `max` counts a pod once while two agents report it.
groups:
  - name: gpushare-usage
    interval: 1m
    rules:
      - record: pod:gpushare_gpus_granted:sum
        expr: sum by (namespace, pod) (max by (node, namespace, pod) (gpushare_pod_gpus_granted))
      - record: namespace:gpushare_gpus_granted:sum
        expr: sum by (namespace) (pod:gpushare_gpus_granted:sum)
      - record: quota:gpushare_gpus_granted:sum
        expr: >-
          sum by (quota) (namespace:gpushare_gpus_granted:sum * on (namespace) group_right
          max by (namespace, quota) (last_over_time(gpushare_namespace_quota[2m])))
      - record: pod:gpushare_gpus_used:sum
        expr: sum by (namespace, pod) (max by (node, namespace, pod) (gpushare_pod_gpus_used))
      - record: namespace:gpushare_gpus_used:sum
        expr: sum by (namespace) (pod:gpushare_gpus_used:sum)
      - record: quota:gpushare_gpus_used:sum
        expr: >-
          sum by (quota) (namespace:gpushare_gpus_used:sum * on (namespace) group_right
          max by (namespace, quota) (last_over_time(gpushare_namespace_quota[2m])))
      - record: container:gpushare_gpu_memory_peak_bytes:max
        expr: max by (namespace, workload, container) (gpushare_container_gpu_memory_peak_bytes)
