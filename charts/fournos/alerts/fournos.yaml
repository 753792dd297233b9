# A Prometheus rule file. Every replica exports the same gauges, so they are never summed.
# Every alert keeps the label namespace, because an AlertmanagerConfig routes only alerts of its own namespace.
groups:
  - name: fournos
    rules:
      - alert: FournosClusterQuarantined
        # A cordoned cluster that still answers is somebody's intent. One that cannot launch has the next alert.
        expr: >-
          min by (namespace, cluster) (hearth_cluster_healthy{job="fournos"}) == 0
          and min by (namespace, cluster) (hearth_cluster_reachable{job="fournos"}) == 0
        # The probes have already waited; this only asks for a second look.
        for: 5s
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.cluster }} is quarantined.
          description: It fails its probes and has no quota. Its FournosCluster's condition Healthy gives the cause.
      - alert: FournosClusterCannotLaunch
        expr: max by (namespace, cluster) (hearth_cluster_cannot_launch{job="fournos"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.cluster }} answers, but cannot take work.
          description: It is quarantined. Its FournosCluster's condition CanLaunch has the refusal.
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
      - alert: FournosJobsStalled
        expr: max by (namespace, cluster) (fournos_jobs_stalled{job="fournos"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs on {{ $labels.cluster }} make no progress."
          description: They keep their GPUs. `fournos jobs` shows them as Stalled, and since when they have been silent.
      - alert: FournosLogArchiveFailing
        expr: sum by (namespace) (rate(fournos_log_archive_errors_total{job="fournos"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Logs cannot be written to the archive.
          description: Jobs carry on, but their logs will have gaps if this lasts. The daemon's log has the store's answer.
      - alert: FournosJobStuckStopping
        # On a cluster that does not answer, no stop can be confirmed, and the quarantine has raised its own alert.
        expr: >-
          max by (namespace, cluster) (fournos_longest_stop_seconds{job="fournos"}) > 900
          unless max by (namespace, cluster) (hearth_cluster_reachable{job="fournos"}) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A job on {{ $labels.cluster }} has been stopping for {{ $value | humanizeDuration }}.
          description: It keeps its GPUs until its pods are gone. Its message names the pod that it waits for.
      - alert: FournosFaultRateHigh
        # Five or more, and more than one for every 500 GPUs, because a large cluster always has some.
        expr: >-
          sum by (namespace, cluster)
          (increase(fournos_attempts_ended_total{job="fournos", cause=~"HardwareFailed|DeviceError|Hung|NodeLost"}[1h]))
          > clamp_min(sum by (namespace, cluster)
          (max by (namespace, cluster, gpu_type) (hearth_cluster_gpus{job="fournos"})) / 500, 4.5)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs on {{ $labels.cluster }} met {{ $value | printf "%.0f" }} faults in an hour.
          description: They were bad GPUs, device errors, hangs or lost nodes. `fournos faults --since 1d` names the nodes.
      - alert: FournosNodeAvoided
        expr: max by (namespace, cluster) (hearth_nodes_avoided{job="fournos"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Jobs keep off {{ $value }} of the nodes of {{ $labels.cluster }}.
          description: They say that they are broken, rejected pods, or failed under two jobs. `fournos clusters` names them.
      - alert: FournosNodeSuspect
        expr: max by (namespace, cluster, team) (hearth_nodes_avoided_by_team{job="fournos"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Team {{ $labels.team }} keeps off {{ $value }} of the nodes of {{ $labels.cluster }} after hardware errors in its jobs.
          description: Other teams still use them. `fournos clusters` names them. Check each, then cordon it or run `fournos cluster forgive`.
      - alert: FournosJobsAwaitProof
        expr: max by (namespace, cluster) (fournos_jobs_awaiting_proof{job="fournos"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs wait for proof that their old pods on {{ $labels.cluster }} have stopped."
          description: Each job's message names the node. Once that machine is off, taint it node.kubernetes.io/out-of-service.
      - alert: FournosObjectsUnreadable
        expr: max by (namespace, kind) (fournos_unreadable_objects{job="fournos"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Fournos cannot read {{ $value }} of the objects of kind {{ $labels.kind }}.
          description: It leaves them alone until they are corrected. The daemon's log names each, and the field at fault.
      - alert: FournosTeamUnattended
        expr: max by (namespace, team) (fournos_team_unattended{job="fournos"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Nobody looks after the jobs of team {{ $labels.team }}.
          description: It was removed while it had jobs, or its namespace cannot be read. The daemon's log says which.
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
