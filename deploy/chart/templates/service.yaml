apiVersion: v1
kind: Service
metadata:
  name: {{ include "invalidator.name" . }}
  labels: {{- include "invalidator.labels" . | nindent 4 }}
  {{- with (.Values.service | default dict).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  # The page and the metrics matter most while a pod is not ready.
  publishNotReadyAddresses: true
  selector: {{- include "invalidator.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 9480, targetPort: http}
