{{- $name := include "fournos.name" . }}
{{- if .Values.tekton.enabled }}
{{- $account := include "fournos.resolveServiceAccount" . }}
{{- $namespace := include "fournos.workloadNamespace" . }}
{{- if not .Values.tekton.resolveServiceAccount }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "fournos.labels" . | nindent 4 }}
{{- end }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $account "namespace" $namespace) }}
{{- $rules := (.Files.Get "rights.yaml" | fromYaml).resolve | toYaml }}
{{- include "fournos.role" (dict "root" . "name" (printf "%s-resolve" $name) "namespace" $namespace "rules" $rules "subjects" $subjects) }}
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
