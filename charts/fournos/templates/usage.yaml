{{- /* The ledgers of GPU-hours. They are outside the teams' namespaces, so that only the daemon can write them. */}}
{{- $name := include "fournos.name" . }}
{{- $shared := dict "root" . "namespace" (include "fournos.clustersNamespace" .) }}
{{- $readers := dict "" (concat .Values.access.viewers .Values.access.submitters | uniq) }}
{{- range .Values.teams }}
{{- $_ := set $readers (printf "-%s" .name) .members }}
{{- end }}

{{- $ledgers := list }}
{{- range $suffix, $subjects := $readers }}
{{- $ledger := printf "fournos-usage%s" $suffix }}
{{- $ledgers = append $ledgers $ledger }}
{{- $rules := printf `- {apiGroups: [""], resources: [configmaps], resourceNames: [%s], verbs: [get]}` $ledger }}
{{- include "fournos.role" (merge (dict "name" (printf "%s-usage-viewer%s" $name $suffix) "rules" $rules "subjects" $subjects) $shared) }}
{{- end }}

{{- $daemon := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) }}
{{- $rules := (.Files.Get "rights.yaml" | fromYaml).usage | toJson | replace `["$LEDGERS"]` (toJson $ledgers) | fromJsonArray | toYaml }}
{{- include "fournos.role" (merge (dict "name" (printf "%s-usage" $name) "rules" $rules "subjects" $daemon) $shared) }}
