{{- $pod := set (include "invalidator.likeWorker" . | fromJson) "root" . -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "invalidator.name" . }}-test
  labels: {{- include "invalidator.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  template: {{- include "invalidator.commandPod" (set $pod "commands" (list (list "check") (list "wait"))) | nindent 4 }}
