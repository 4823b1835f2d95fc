apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "invalidator.name" . }}
  labels: {{- include "invalidator.labels" . | nindent 4 }}
  annotations:
    {{- range list "replay" "checkpoint" }}
    invalidator/{{ . }}: {{ include "invalidator.request" (list $ .) | quote }}
    {{- end }}
data: {{- include "invalidator.files" . | nindent 2 }}
