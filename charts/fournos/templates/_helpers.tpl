{{/* Short enough for the longest suffix. */}}
{{- define "fournos.name" -}}
{{ contains "fournos" .Release.Name | ternary .Release.Name (printf "%s-fournos" .Release.Name) | trunc 53 | trimSuffix "-" }}
{{- end }}

{{- define "fournos.selector" -}}
app.kubernetes.io/name: fournos
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fournos.labels" -}}
{{ include "fournos.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Annotations for what must outlive its place in the chart. Argo CD would prune it in spite of Helm's. */}}
{{- define "fournos.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
{{- end }}

{{- define "fournos.workloadNamespace" -}}
{{ .Values.namespaces.workload | default .Release.Namespace }}
{{- end }}

{{- define "fournos.secretsNamespace" -}}
{{ .Values.namespaces.secrets | default .Release.Namespace }}
{{- end }}

{{- define "fournos.clustersNamespace" -}}
{{ .Values.namespaces.clusters | default .Release.Namespace }}
{{- end }}

{{- define "fournos.resolveServiceAccount" -}}
{{ .Values.tekton.resolveServiceAccount | default (printf "%s-resolve" (include "fournos.name" .)) }}
{{- end }}

{{/* Empty when logs are off. `--reuse-values` from a release without `logs` leaves that out altogether. */}}
{{- define "fournos.logsPort" -}}
{{- $logs := .Values.logs | default dict }}
{{- if dig "enabled" true $logs }}{{ dig "port" 10250 $logs }}{{ end }}
{{- end }}

{{- define "fournos.logsGroup" -}}
{{ include "fournos.workloadNamespace" . }}.logs.fournos.dev
{{- end }}

{{/* The teams as the daemon and the commands read them: JSON, without the members. */}}
{{- define "fournos.teams" -}}
{{- $teams := list }}
{{- range .Values.teams }}{{ $teams = append $teams (omit . "members") }}{{ end }}
{{- toJson $teams }}
{{- end }}

{{/*
A role, and its binding if it has subjects. Takes root, name, rules (as text), subjects and namespace;
without a namespace it is cluster-wide.
*/}}
{{- define "fournos.role" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" .name "labels" (include "fournos.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- .rules | trim | nindent 2 }}
{{- if .subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects: {{- toYaml .subjects | nindent 2 }}
{{- end }}
{{- end }}
