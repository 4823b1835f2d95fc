{{- with .Values.serviceAccount }}
{{- if .create -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .name | default (include "invalidator.name" $) | quote }}
  labels: {{- include "invalidator.labels" $ | nindent 4 }}
  annotations: {{ toJson .annotations }}
{{- end }}
{{- end }}
