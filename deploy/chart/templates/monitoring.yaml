{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "invalidator.name" . }}
  labels: {{ include "invalidator.labels" . | fromYaml | merge (deepCopy .Values.serviceMonitor.labels) | toJson }}
spec:
  selector:
    matchLabels: {{- include "invalidator.identity" . | nindent 6 }}
  endpoints:
    - {port: http, interval: 15s}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $selector := .Values.prometheusRule.selector | default (printf "namespace=%q,job=%q" .Release.Namespace (include "invalidator.name" .)) }}
{{- $changes := .Values.prometheusRule.alerts | default dict | deepCopy }}
{{- $rules := list }}
{{- range $rule := (first (.Files.Get "files/alerts.yaml" | fromYaml).groups).rules }}
  {{- $change := get $changes $rule.alert | default dict }}
  {{- $_ := unset $changes $rule.alert }}
  {{- $expr := regexReplaceAll `(invalidator_\w+)(\{([^}]*)\})?` $rule.expr (printf "${1}{%s,${3}}" (replace "$" "$$" $selector)) | replace ",}" "}" }}
  {{- if hasKey $change "threshold" }}
    {{- if not (regexMatch ` [<>] ` $rule.expr) }}{{ fail (print $rule.alert " has no threshold") }}{{ end }}
    {{- $expr = regexReplaceAll `^(.*? [<>] )[\d.]+` $expr (print "${1}" $change.threshold) }}
  {{- end }}
  {{- if ne $change.enabled false }}
    {{- $rules = mergeOverwrite $rule (pick $change "for" "labels") (dict "expr" $expr) | append $rules }}
  {{- end }}
{{- end }}
{{- range $name, $_ := $changes }}{{ fail (print "there is no alert " $name) }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "invalidator.name" . }}
  labels: {{ include "invalidator.labels" . | fromYaml | merge (deepCopy .Values.prometheusRule.labels) | toJson }}
spec:
  groups:
    - name: invalidator
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
