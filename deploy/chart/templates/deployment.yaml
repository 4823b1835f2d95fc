{{- $kafka := include "invalidator.kafka" . }}
{{- $replicas := int .Values.replicas | default (empty $kafka | ternary 1 3) }}
{{- $split := .Values.split | default dict }}
{{- if and (not $kafka) (or (gt $replicas 1) $split.enabled) }}
{{- fail "the embedded queue takes one replica; add a kafka section to the configuration for more" }}
{{- end }}
{{- /* Templates can read a span of time only by adding it to a date. */}}
{{- $timeout := (include "invalidator.config" . | fromYaml).shutdown_timeout | default "20s" | toString }}
{{- $grace := toDate "2006-01-02Z07" "1970-01-01Z" | mustDateModify $timeout | unixEpoch | add 10 }}
{{- range $role := empty $split.enabled | ternary (list "") (list "capture" "apply") }}
{{- $own := get $split $role | default dict }}
{{- $root := dict "Release" $.Release "Chart" $.Chart "Values" (set (deepCopy $.Values) "resources" ($own.resources | default $.Values.resources)) }}
{{- $roleLabel := empty $role | ternary "" (print "\ninvalidator/role: " $role) }}
{{- $selector := print (include "invalidator.selector" $) $roleLabel }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "invalidator.name" $ }}{{ with $role }}-{{ . }}{{ end }}
  labels: {{- include "invalidator.labels" $ | nindent 4 }}
spec:
  replicas: {{ if $.Values.stopped }}0{{ else }}{{ int $own.replicas | default $replicas }}{{ end }}
  {{- if $kafka }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- print (include "invalidator.podLabels" $) "\napp.kubernetes.io/component: worker" $roleLabel | nindent 8 }}
      annotations:
        checksum/config: {{ list $.Values.config $.Values.ruleFiles | toJson | sha256sum }}
        {{- range $name, $value := $.Values.podAnnotations }}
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
            matchLabels: {{- $selector | nindent 14 }}
        {{- end }}
      {{- include "invalidator.pod" (list $root (not $kafka)) | nindent 6 }}
      containers:
        - name: invalidator
          args: [run{{ with $role }}, --role={{ . }}{{ end }}]
          ports:
            - {name: http, containerPort: 9480}
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 2}
          {{- include "invalidator.container" (list $root (not $kafka)) | nindent 10 }}
{{- end }}
