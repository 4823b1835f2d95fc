{{- $kafka := include "invalidator.kafka" . }}
{{- $replicas := int .Values.replicas | default (empty $kafka | ternary 1 3) }}
{{- $split := .Values.split | default dict }}
{{- if and (not $kafka) (or (gt $replicas 1) $split.enabled) }}
{{- fail "the embedded queue takes one replica; add a kafka section to the configuration for more" }}
{{- end }}
{{- $liveness := dict "httpGet" (dict "path" "/healthz" "port" "http") "periodSeconds" 10 "timeoutSeconds" 5 "failureThreshold" 6 }}
{{- $readiness := dict "httpGet" (dict "path" "/readyz" "port" "http") "periodSeconds" 2 "timeoutSeconds" 2 }}
{{- range $role := empty $split.enabled | ternary (list "") (list "capture" "apply") }}
{{- $own := get $split $role | default dict }}
{{- $root := dict "Release" $.Release "Chart" $.Chart "Values" (set (deepCopy $.Values) "resources" ($own.resources | default $.Values.resources)) }}
{{- $pod := dict "root" $root "configMap" (include "invalidator.configMap" $) "servers" true "state" (not $kafka) }}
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
      labels: {{- merge (fromYaml $selector) (include "invalidator.podLabels" $ | fromYaml) | toYaml | nindent 8 }}
      {{- with $.Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ include "invalidator.grace" $ }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
        {{- end }}
      {{- include "invalidator.pod" $pod | nindent 6 }}
      containers:
        - name: invalidator
          args: [run{{ with $role }}, --role={{ . }}{{ end }}]
          ports:
            - {name: http, containerPort: 9480}
          {{- range $name, $probe := dict "livenessProbe" $liveness "readinessProbe" $readiness }}
          {{- $given := get $.Values $name | default dict }}
          {{- if or $given.exec $given.tcpSocket $given.grpc }}{{ $probe = omit $probe "httpGet" }}{{ end }}
          {{ $name }}: {{ mergeOverwrite (deepCopy $probe) $given | toJson }}
          {{- end }}
          {{- include "invalidator.container" $pod | nindent 10 }}
{{- end }}
