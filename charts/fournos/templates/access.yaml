{{- /* Roles for people. None of them reads a Secret. */}}

{{- define "fournos.rules.viewer" }}
- {apiGroups: [fournos.dev], resources: [fournosjobs], verbs: [get, list, watch]}
- {apiGroups: [{{ include "fournos.logsGroup" . }}], resources: [fournosjobs/log, fournosjobs/pods, fournosjobs/tail], verbs: [get]}
- {apiGroups: [{{ include "fournos.logsGroup" . }}], resources: [volumeclaims], verbs: [list]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads, localqueues], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [events], verbs: [get, list, watch]}
{{- end }}

{{- define "fournos.rules.submitter" }}
{{- include "fournos.rules.viewer" . }}
- {apiGroups: [fournos.dev], resources: [fournosjobs], verbs: [create, patch, delete]}
- {apiGroups: [{{ include "fournos.logsGroup" . }}], resources: [jobreviews, uploads], verbs: [create]}
{{- /* The hub authorizes a WebSocket as `get`, and the daemon then demands `create`. */}}
- {apiGroups: [{{ include "fournos.logsGroup" . }}], resources: [fournosjobs/exec, fournosjobs/portforward], verbs: [get, create]}
{{- end }}

{{- define "fournos.rules.cluster-viewer" }}
- {apiGroups: [fournos.dev], resources: [fournosclusters], verbs: [get, list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [fournos], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [get, list, watch]}
{{- end }}

{{- define "fournos.rules.cluster-member" }}
- {apiGroups: [fournos.dev], resources: [fournosclusters], verbs: [get, list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [fournos], verbs: [get]}
{{- /* In a shared namespace, the Events would tell of the default team's jobs. */}}
{{- if ne (include "fournos.clustersNamespace" .) (include "fournos.workloadNamespace" .) }}
- {apiGroups: [""], resources: [events], verbs: [get, list, watch]}
{{- end }}
{{- end }}

{{- define "fournos.rules.queue-viewer" }}
- {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues, resourceflavors, workloadpriorityclasses], verbs: [get, list, watch]}
{{- if .Values.teams }}
- {apiGroups: [kueue.x-k8s.io], resources: [cohorts], verbs: [get, list, watch]}
{{- end }}
{{- end }}

{{- $workload := include "fournos.workloadNamespace" . }}
{{- $everyone := concat .Values.access.viewers .Values.access.submitters | uniq }}
{{- $members := list }}
{{- range .Values.teams }}{{ $members = concat $members (.members | default list) | uniq }}{{ end }}
{{- $roles := dict
  "viewer" (dict "namespace" $workload "subjects" .Values.access.viewers)
  "submitter" (dict "namespace" $workload "subjects" .Values.access.submitters)
  "cluster-viewer" (dict "namespace" (include "fournos.clustersNamespace" .) "subjects" $everyone)
  "queue-viewer" (dict "subjects" (concat $everyone $members | uniq))
}}
{{- if .Values.teams }}
{{- $_ := set $roles "cluster-member" (dict "namespace" (include "fournos.clustersNamespace" .) "subjects" $members) }}
{{- end }}
{{- range $part, $role := $roles }}
{{- $name := printf "%s-%s" (include "fournos.name" $) $part }}
{{- include "fournos.role" (merge (dict "root" $ "name" $name "rules" (include (printf "fournos.rules.%s" $part) $)) $role) }}
{{- end }}
{{- range .Values.teams }}
{{- $role := dict "root" $ "name" (printf "%s-member" (include "fournos.name" $)) "namespace" .namespace "subjects" .members }}
{{- include "fournos.role" (set $role "rules" (include "fournos.rules.submitter" $)) }}
{{- end }}
