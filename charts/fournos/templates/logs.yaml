{{- /* The aggregated API through which people read their jobs' output and reach their pods. */}}
{{- if include "fournos.logsPort" . }}
{{- $name := include "fournos.name" . }}
{{- $rights := .Files.Get "rights.yaml" | fromYaml }}
{{- $daemon := dict "root" . "name" (printf "%s-logs" $name) "subjects" (list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace)) }}
{{- include "fournos.role" (merge (dict "rules" (toYaml $rights.logsClusterWide | replace "$NAMESPACE" (include "fournos.workloadNamespace" .))) $daemon) }}
{{- /* Named after our namespace too, because all installations share kube-system. */}}
{{- $inKubeSystem := dict "name" (printf "%s-logs-%s" $name .Release.Namespace) "namespace" "kube-system" }}
{{- include "fournos.role" (merge (dict "rules" (toYaml $rights.logsKubeSystem)) $inKubeSystem $daemon) }}
{{- $namespaces := list (include "fournos.workloadNamespace" .) }}
{{- range .Values.teams }}{{ $namespaces = append $namespaces .namespace }}{{ end }}
{{- range $namespaces }}
{{- include "fournos.role" (merge (dict "rules" (toYaml $rights.logs) "namespace" .) $daemon) }}
{{- end }}
{{- /* An APIService that nothing serves holds up the deletion of every namespace on the hub. */}}
{{- if .Values.replicas }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-logs
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fournos.labels" . | nindent 4 }}
spec:
  selector: {{- include "fournos.selector" . | nindent 4 }}
  ports:
    - {name: logs, port: 443, targetPort: logs}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.{{ include "fournos.logsGroup" . }}
  labels: {{- include "fournos.labels" . | nindent 4 }}
spec:
  group: {{ include "fournos.logsGroup" . }}
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {name: {{ $name }}-logs, namespace: {{ .Release.Namespace | quote }}, port: 443}
  # No caBundle: each replica adds its own certificate to it.
{{- end }}
{{- end }}
