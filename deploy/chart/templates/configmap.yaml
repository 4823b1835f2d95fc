apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "invalidator.name" . }}
  labels: {{- include "invalidator.labels" . | nindent 4 }}
data:
  invalidator.yaml: {{ include "invalidator.config" . | quote }}
  {{- range $name, $text := .Values.ruleFiles }}
  rules.{{ $name }}: {{ quote $text }}
  {{- end }}
