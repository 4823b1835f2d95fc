{{- range $kind := list "replay" "checkpoint" }}
{{- if include "invalidator.newRequest" (list $ $kind) }}
{{- $asked := get $.Values $kind }}
{{- $pod := set (include "invalidator.likeWorker" $ | fromJson) "root" $ }}
{{- $args := list }}
{{- if eq $kind "replay" }}
  {{- $args = concat (list "replay" (print "--source=" ($asked.source | default "")) (print "--from=" $asked.from)) ($asked.args | default list) }}
  {{- $_ := set $pod "state" false }}
{{- else }}
  {{- if not $.Values.stopped }}{{ fail "a checkpoint is set while no worker runs: add --set stopped=true, or take checkpoint.to out of the values" }}{{ end }}
  {{- $args = list "checkpoint" "set" (print "--source=" ($asked.source | default "")) (print "--to=" $asked.to) (print "--wait=" (include "invalidator.grace" $ | add 15) "s") }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "invalidator.job" (list $ $kind) }}
  labels: {{- include "invalidator.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade # so that neither a rollback nor the next upgrade touches it
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0 # a second try would read a span such as 15m from a later time
  template: {{- include "invalidator.commandPod" (set $pod "commands" (list $args)) | nindent 4 }}
{{- end }}
{{- end }}
