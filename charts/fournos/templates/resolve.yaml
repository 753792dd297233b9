{{- $name := include "fournos.name" . }}
{{- if .Values.tekton.enabled }}
{{- $account := include "fournos.resolveServiceAccount" . }}
{{- $namespaces := list (include "fournos.workloadNamespace" .) }}
{{- range .Values.teams }}{{ if (.allow).pipelines }}{{ $namespaces = append $namespaces .namespace }}{{ end }}{{ end }}
{{- range $namespace := $namespaces }}
{{- if not $.Values.tekton.resolveServiceAccount }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "fournos.labels" $ | nindent 4 }}
{{- end }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $account "namespace" $namespace) }}
{{- $rules := ($.Files.Get "rights.yaml" | fromYaml).resolve | toYaml }}
{{- include "fournos.role" (dict "root" $ "name" (printf "%s-resolve" $name) "namespace" $namespace "rules" $rules "subjects" $subjects) }}
{{- end }}
{{- end }}
{{- with .Values.tekton.resolveJobTemplate }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-resolve
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "fournos.labels" $ | nindent 4 }}
data:
  job.yaml: {{ toJson . }}
{{- end }}
