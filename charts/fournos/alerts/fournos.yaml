# A Prometheus rule file. Every replica exports the same gauges, so they are never summed.
# Every alert keeps the label namespace, because an AlertmanagerConfig routes only alerts of its own namespace.
groups:
  - name: fournos
    rules:
      - alert: FournosClusterQuarantined
        # A cordoned cluster that still answers is somebody's intent.
        expr: >-
          min by (namespace, cluster) (hearth_cluster_healthy{job="fournos"}) == 0
          and min by (namespace, cluster) (hearth_cluster_reachable{job="fournos"}) == 0
        # The probes have already waited; this only asks for a second look.
        for: 5s
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.cluster }} is quarantined.
          description: It fails its probes and has no quota. Its FournosCluster's condition Healthy gives the cause.
      - alert: FournosClusterFlapping
        # Three times; increase() extrapolates, so it returns no whole numbers.
        expr: >-
          sum by (namespace, cluster)
          (increase(hearth_quarantines_total{job="fournos", reason!~"Cordoned|Offboarding"}[1h])) > 2.5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.cluster }} was quarantined three times or more in an hour.
          description: Cordon it until its link or its API server is steady.
      - alert: FournosFleetUnreachable
        expr: max by (namespace) (hearth_cluster_reachable{job="fournos"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No cluster answers its probes.
          description: No job can start. Suspect the hub's own network, DNS or proxy first.
      - alert: FournosJobsStranded
        expr: max by (namespace, cluster) (fournos_jobs_stranded{job="fournos"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs are stranded on {{ $labels.cluster }}."
          description: They wait for a quarantined cluster or run on a lost one. Each job's message says why it stays.
      - alert: FournosQuotaRefused
        expr: min by (namespace, cluster) (hearth_quota_synced{job="fournos"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The quota of {{ $labels.cluster }} cannot be written.
          description: Its FournosCluster's condition QuotaSynced has the refusal.
      - alert: FournosNoLeader
        # absent() takes its labels from a bare selector only.
        expr: >-
          max by (namespace) (fournos_leader{job="fournos"}) == 0
          or max by (namespace) (absent(fournos_leader{job="fournos"}))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No Fournos replica leads.
          description: Nothing is probed, launched or redirected. Pods that already run carry on.
