{{- $kafka := include "invalidator.kafka" . }}
{{- $replicas := int .Values.replicas | default (empty $kafka | ternary 1 3) }}
{{- if and (not $kafka) (gt $replicas 1) }}
{{- fail "the embedded queue takes one replica; add a kafka section to the configuration for more" }}
{{- end }}
{{- /* Templates can read a span of time only by adding it to a date. */}}
{{- $timeout := (include "invalidator.config" . | fromYaml).shutdown_timeout | default "20s" | toString }}
{{- $grace := toDate "2006-01-02Z07" "1970-01-01Z" | mustDateModify $timeout | unixEpoch | add 10 -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "invalidator.name" . }}
  labels: {{- include "invalidator.labels" . | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  {{- if $kafka }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "invalidator.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "invalidator.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ list .Values.config .Values.ruleFiles | toJson | sha256sum }}
        {{- range $name, $value := .Values.podAnnotations }}
        {{ $name }}: {{ quote $value }}
        {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ $grace }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "invalidator.selector" $ | nindent 14 }}
        {{- end }}
      {{- include "invalidator.pod" . | nindent 6 }}
        {{- if not $kafka }}
        - name: state
          persistentVolumeClaim: {claimName: {{ include "invalidator.name" . }}}
        {{- end }}
      containers:
        - name: invalidator
          args: [run]
          env:
            - {name: INVALIDATOR_HTTP_LISTEN, value: ":9480"}
            {{- if not $kafka }}
            - {name: INVALIDATOR_STATE_DIR, value: /var/lib/invalidator}
            {{- end }}
          ports:
            - {name: http, containerPort: 9480}
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 2}
          {{- include "invalidator.container" . | nindent 10 }}
            {{- if not $kafka }}
            - {name: state, mountPath: /var/lib/invalidator}
            {{- end }}
