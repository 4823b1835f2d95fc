{{- /* It never runs by itself. `kubectl create job --from` makes a pod from it, in which any command can be run. */ -}}
{{- $pod := set (include "invalidator.likeWorker" . | fromJson) "root" . -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "invalidator.tools" . }}
  labels: {{- include "invalidator.labels" . | nindent 4 }}
spec:
  suspend: true
  schedule: "@yearly"
  jobTemplate:
    spec:
      backoffLimit: 0
      ttlSecondsAfterFinished: 0
      template: {{- include "invalidator.commandPod" (set $pod "commands" (list (list "idle" "8h"))) | nindent 8 }}
