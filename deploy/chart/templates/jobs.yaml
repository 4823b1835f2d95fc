{{- range $kind := list "replay" "checkpoint" }}
{{- if include "invalidator.newRequest" (list $ $kind) }}
{{- $asked := get $.Values $kind }}
{{- $args := concat (list "replay" (print "--source=" $asked.source) (print "--from=" $asked.from)) ($asked.args | default list) }}
{{- $state := false }}
{{- if eq $kind "checkpoint" }}
{{- if not $.Values.stopped }}{{ fail "a checkpoint is set while no worker runs: add --set stopped=true" }}{{ end }}
{{- $args = list "checkpoint" "set" (print "--source=" ($asked.source | default "")) (print "--to=" $asked.to) }}
{{- $state = not (include "invalidator.kafka" $) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "invalidator.job" (list $ $kind) }}
  labels: {{- include "invalidator.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade # so that neither a rollback nor the next upgrade touches it
spec:
  {{- if eq $kind "replay" }}
  backoffLimit: 0 # a second try would read a span such as 15m from a later time
  {{- else }}
  backoffLimit: 5 # it is refused until the last worker has ended
  {{- end }}
  template:
    metadata:
      labels: {{- include "invalidator.podLabels" $ | nindent 8 }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      restartPolicy: Never
      {{- include "invalidator.pod" (list $ $state) | nindent 6 }}
      containers:
        - name: {{ $kind }}
          args: {{ toJson $args }}
          {{- include "invalidator.container" (list $ $state) | nindent 10 }}
{{- end }}
{{- end }}
