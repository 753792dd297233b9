{{- $name := include "fournos.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fournos.labels" . | nindent 4 }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- $daemon := dict "root" . "subjects" (list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace)) }}
{{- $rights := .Files.Get "rights.yaml" | fromYaml }}
{{- $withoutPipelines := $rights.workload }}
{{- if .Values.tekton.enabled }}
{{- $withoutPipelines = concat $rights.workload $rights.tektonCleanup }}
{{- $_ := set $rights "workload" (concat $rights.workload $rights.tekton) }}
{{- end }}
{{- include "fournos.role" (merge (dict "name" $name "rules" (toYaml $rights.clusterWide)) $daemon) }}
{{- range $part := list "workload" "secrets" "clusters" }}
{{- $namespace := include (printf "fournos.%sNamespace" $part) $ }}
{{- $rules := get $rights $part | toYaml | replace "$NAMESPACE" (quote $namespace) }}
{{- include "fournos.role" (merge (dict "name" (printf "%s-%s" $name $part) "namespace" $namespace "rules" $rules) $daemon) }}
{{- end }}
{{- range .Values.teams }}
{{- $rules := empty (.allow).pipelines | ternary $withoutPipelines $rights.workload | toYaml | replace "$NAMESPACE" (quote .namespace) }}
{{- include "fournos.role" (merge (dict "name" (printf "%s-workload" $name) "namespace" .namespace "rules" $rules) $daemon) }}
{{- end }}
