{{- if .Values.teams }}
{{- if not .Values.queue.create }}
{{- fail "teams need queue.create=true; `helm upgrade --take-ownership` adopts the queues that you have made" }}
{{- end }}
{{- $queue := .Values.queue.clusterQueue }}
{{- $target := .Values.settings.FOURNOS_TARGET_NAMESPACE | default "fournos-jobs" }}
{{- $names := dict "default" "is reserved for the workload namespace" }}
{{- $namespaces := dict .Release.Namespace "is the release's namespace" }}
{{- range $part := list "clusters" "secrets" "workload" }}
{{- $_ := set $namespaces (include (printf "fournos.%sNamespace" $part) $) (printf "is the %s namespace" $part) }}
{{- end }}
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: {{ $queue | quote }}
  labels:
    {{- include "fournos.labels" . | nindent 4 }}
    fournos.dev/team: default
  annotations:
    # It holds the fleet's quota, until the daemon has moved that back to the ClusterQueue.
    {{- include "fournos.keep" $ | nindent 4 }}
    argocd.argoproj.io/sync-wave: "-1"
spec: {}
{{- range $team := .Values.teams }}
{{- with get $names .name }}{{ fail (printf "teams: the name %s %s" $team.name .) }}{{ end }}
{{- with get $namespaces .namespace }}{{ fail (printf "team %s: the namespace %s %s" $team.name $team.namespace .) }}{{ end }}
{{- $_ := set $names .name "is used twice" }}
{{- $_ := set $namespaces .namespace (printf "is used twice: team %s has it too" .name) }}
{{- range $long := list (printf "%s-%s" $target .name) (printf "%s-%s" $queue .name) }}
{{- if gt (len $long) 63 }}{{ fail (printf "team %s: the name is too long: %s has more than 63 characters" $team.name $long) }}{{ end }}
{{- end }}
{{- $own := printf "%s-%s" $queue .name }}
{{- /*
Either change would leave the team's running pods where the daemon no longer looks. Under Argo CD `lookup` finds nothing.
There a new name fails at the LocalQueue, whose clusterQueue cannot change, one sync wave before the daemon would get it.
*/}}
{{- $feeds := lookup "kueue.x-k8s.io/v1beta2" "LocalQueue" .namespace $.Values.queue.localQueue | dig "spec" "clusterQueue" $own }}
{{- if ne $feeds $own }}
{{- fail (printf "team %s: the namespace %s belongs to the ClusterQueue %s; to rename a team, delete its jobs and then its LocalQueue %s" .name .namespace $feeds $.Values.queue.localQueue) }}
{{- end }}
{{- $stored := lookup "kueue.x-k8s.io/v1beta2" "ClusterQueue" "" $own }}
{{- $home := dig "spec" "namespaceSelector" "matchLabels" "kubernetes.io/metadata.name" .namespace $stored }}
{{- if and (ne $home .namespace) (add (dig "status" "reservingWorkloads" 0 $stored) (dig "status" "pendingWorkloads" 0 $stored)) }}
{{- fail (printf "team %s still has jobs in the namespace %s; delete them before it moves to %s" .name $home .namespace) }}
{{- end }}
{{- if not (lookup "v1" "Namespace" "" .namespace) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .namespace | quote }}
  annotations:
    {{- include "fournos.keep" $ | nindent 4 }}
    argocd.argoproj.io/sync-wave: "-1"
{{- end }}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: {{ $own }}
  labels:
    {{- include "fournos.labels" $ | nindent 4 }}
    fournos.dev/team: {{ .name | quote }}
  annotations:
    # It holds running jobs' reservations.
    {{- include "fournos.keep" $ | nindent 4 }}
    argocd.argoproj.io/sync-wave: "-1"
spec:
  # No resourceGroups: the daemon keeps them in step with the Cohort's.
  cohortName: {{ $queue | quote }}
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: {{ .namespace | quote }}
  queueingStrategy: BestEffortFIFO
  fairSharing:
    weight: {{ hasKey . "weight" | ternary .weight 1 | toJson | quote }}
  preemption:
    withinClusterQueue: LowerPriority
    # Under any other policy, a team that comes late gets nothing at equal priority.
    reclaimWithinCohort: Any
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: {{ $.Values.queue.localQueue | quote }}
  namespace: {{ .namespace | quote }}
  labels: {{- include "fournos.labels" $ | nindent 4 }}
  annotations:
    {{- include "fournos.keep" $ | nindent 4 }}
    argocd.argoproj.io/sync-wave: "-1"
spec:
  clusterQueue: {{ $own }}
{{- end }}
{{- end }}
