{{- if and (not .Values.leaderElection) (gt (int .Values.replicas) 1) }}
{{- fail "without leaderElection every replica would write: set replicas=1" }}
{{- end }}
{{- if and .Values.logs.archive (not .Values.logs.enabled) }}
{{- fail "logs.archive is read through the logs API: set logs.enabled=true" }}
{{- end }}
{{- $name := include "fournos.name" . }}
{{- $template := .Values.tekton.resolveJobTemplate }}
{{- $settings := dict
  "FOURNOS_WORKLOAD_NAMESPACE" (include "fournos.workloadNamespace" .)
  "FOURNOS_SECRETS_NAMESPACE" (include "fournos.secretsNamespace" .)
  "HEARTH_NAMESPACE" (include "fournos.clustersNamespace" .)
  "FOURNOS_KUEUE_LOCAL_QUEUE_NAME" .Values.queue.localQueue
  "HEARTH_KUEUE_CLUSTER_QUEUE_NAME" .Values.queue.clusterQueue
  "FOURNOS_NOTIFICATIONS_DIR" "/etc/fournos/notifications"
  "FOURNOS_HTTP_PORT" .Values.port
  "FOURNOS_LEADER_ELECTION" .Values.leaderElection
  "FOURNOS_RESOLVE_SERVICE_ACCOUNT" (include "fournos.resolveServiceAccount" .)
}}
{{- if $template }}{{ $_ := set $settings "FOURNOS_RESOLVE_JOB_TEMPLATE" "/etc/fournos/resolve/job.yaml" }}{{ end }}
{{- if .Values.teams }}{{ $_ := set $settings "FOURNOS_TEAMS" (include "fournos.teams" .) }}{{ end }}
{{- with .Values.brokenNodeConditions }}{{ $_ := set $settings "HEARTH_BROKEN_NODE_CONDITIONS" (toJson .) }}{{ end }}
{{- with include "fournos.logsPort" . }}{{ $_ := set $settings "FOURNOS_LOGS_PORT" . }}{{ end }}
{{- with .Values.logs.archive }}{{ $_ := set $settings "FOURNOS_LOGS_ARCHIVE" . }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fournos.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if not .Values.leaderElection }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "fournos.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "fournos.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The daemon reads the template once, so a new one needs new pods.
        checksum/resolve-job-template: {{ sha256sum $template | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      # A Service named fournos would inject FOURNOS_ variables.
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $field }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "fournos.selector" . | nindent 14 }}
      containers:
        - name: fournos
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          env:
            {{- range $variable, $value := merge $settings .Values.settings }}
            - name: {{ $variable }}
              {{- /* As JSON, or a large number would come out as 1e+06. */}}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with .Values.logs.archiveSecret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
            {{- with include "fournos.logsPort" . }}
            - {name: logs, containerPort: {{ . }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: notifications, mountPath: /etc/fournos/notifications, readOnly: true}
            {{- if $template }}
            - {name: resolve, mountPath: /etc/fournos/resolve, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        # In memory, because the targets' client keys pass through it.
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 32Mi}}
        - {name: notifications, secret: {secretName: fournos-notifications, optional: true}}
        {{- if $template }}
        - {name: resolve, configMap: {name: {{ $name }}-resolve}}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
