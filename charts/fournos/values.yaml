image:
  repository: fournos
  tag: "" # Default: the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: [] # [{name: ...}]

replicas: 2
# Without it, only one replica may run.
leaderElection: true

# They must exist. Default: the release's namespace.
namespaces:
  workload: "" # FournosJobs, their Workloads and the LocalQueue
  secrets: "" # the targets' kubeconfigs, and vault entries
  clusters: "" # FournosClusters and the leader's Lease

queue:
  # False uses queues of these names that you have made yourself.
  create: true
  clusterQueue: fournos-queue
  localQueue: fournos-queue
  # A job with a longer terminationGracePeriodSeconds is refused: once preempted, it keeps its GPUs for that long.
  maxGracePeriodSeconds: 3600

# The daemon's other settings, by variable name, such as HEARTH_PROBE_INTERVAL_SEC: 5.
settings: {}

# More node conditions by which your health agents say that a machine is broken. Jobs keep off it while one lasts.
brokenNodeConditions: [] # [{type: GpuUnhealthy, status: "True", exceptReasons: []}]

tekton:
  # Grants the rights that pipeline jobs need, and makes the resolve Jobs' ServiceAccount.
  enabled: false
  resolveServiceAccount: "" # One of your own in the workload namespace, instead of the chart's.
  resolveJobTemplate: "" # The text of a Job manifest; try --set-file.

# RBAC subjects, such as {kind: Group, name: ml-team}.
access:
  viewers: []
  submitters: []

# Teams share the fleet by weight, each from a namespace of its own, which the chart makes if it is missing.
teams: []
#  - name: vision
#    namespace: vision
#    weight: 2 # Default: 1, as the workload namespace has.
#    members: [{kind: Group, name: vision}]
#    limits: {east: {h100: 16}} # The most GPUs, by cluster and type.
#    allow: {locks: false, pipelines: false, priorities: []} # The defaults. Locks cover exclusive jobs.

logs:
  # Serves jobs' output through the hub's API server, to whoever may view the job. While no replica runs, kubectl warns
  # of it and no namespace of the hub can finish deleting.
  enabled: true
  # The kubelet's number, because the firewall of a managed hub lets its API server reach few others.
  port: 10250
  # Keeps every pod's whole log, at an address such as s3://bucket/prefix, gs://bucket or az://container.
  archive: ""
  # A Secret whose keys become the daemon's variables, such as AWS_ACCESS_KEY_ID. Default: the pod's own identity.
  archiveSecret: ""

monitoring:
  serviceMonitor:
    enabled: false
    interval: 15s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

port: 8080
resources:
  requests: {cpu: 100m, memory: 192Mi}
  # No CPU limit: a throttled daemon probes and renews its lease late.
  limits: {memory: 768Mi}
# No runAsUser: the image names one, and OpenShift assigns its own.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

serviceAccountAnnotations: {}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
