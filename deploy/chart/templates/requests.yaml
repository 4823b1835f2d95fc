{{- /* This hook comes after the Jobs, so only a revision whose Jobs have succeeded is recorded. */ -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "invalidator.name" . }}-requests
  labels: {{- include "invalidator.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-weight: "1"
    {{- range list "replay" "checkpoint" }}
    invalidator/{{ . }}: {{ include "invalidator.request" (list $ .) | quote }}
    {{- end }}
