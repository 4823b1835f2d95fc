apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "invalidator.name" . }}
  labels: {{- include "invalidator.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "invalidator.selector" . | nindent 6 }}
