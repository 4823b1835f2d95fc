{{- with .Values.replay }}
{{- if .from -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "invalidator.name" $ }}-replay-{{ $.Release.Revision }}
  labels: {{- include "invalidator.labels" $ | nindent 4 }}
spec:
  backoffLimit: 0 # a second try would read a span such as 15m from a later time
  template:
    metadata:
      labels: {{- include "invalidator.labels" $ | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- include "invalidator.pod" $ | nindent 6 }}
      containers:
        - name: replay
          args: {{ concat (list "replay" (print "--source=" .source) (print "--from=" .from)) .args | toJson }}
          {{- include "invalidator.container" $ | nindent 10 }}
{{- end }}
{{- end }}
