{{- if .Values.queue.create }}
{{- $namespace := include "fournos.workloadNamespace" . }}
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: {{ .Values.queue.clusterQueue | quote }}
  labels: {{- include "fournos.labels" . | nindent 4 }}
  annotations:
    # It holds running jobs' reservations, and the only copy of a quarantined cluster's quota.
    {{- include "fournos.keep" $ | nindent 4 }}
    fournos.dev/max-grace-period-seconds: {{ .Values.queue.maxGracePeriodSeconds | default 3600 | int64 | quote }}
    {{- if .Values.teams }}
    # For the commands, which run without the daemon's environment.
    fournos.dev/teams: {{ include "fournos.teams" . | quote }}
    fournos.dev/workload-namespace: {{ $namespace | quote }}
    fournos.dev/clusters-namespace: {{ include "fournos.clustersNamespace" . | quote }}
    fournos.dev/secrets-namespace: {{ include "fournos.secretsNamespace" . | quote }}
    {{- end }}
spec:
  # No resourceGroups: the daemon writes them, and an upgrade leaves alone what no release has stated.
  # No cohortName either: the queue must join and leave the teams' Cohort in the very write that moves its quota.
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: {{ $namespace | quote }}
  # Under StrictFIFO, one job that is pinned to a dead cluster would block all others.
  queueingStrategy: BestEffortFIFO
  preemption:
    withinClusterQueue: LowerPriority
    {{- if .Values.teams }}
    reclaimWithinCohort: Any
    {{- end }}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: {{ .Values.queue.localQueue | quote }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "fournos.labels" . | nindent 4 }}
  annotations:
    {{- include "fournos.keep" $ | nindent 4 }}
spec:
  clusterQueue: {{ .Values.queue.clusterQueue | quote }}
{{- end }}
