{{- $budget := .Values.podDisruptionBudget | default dict }}
{{- if ne $budget.enabled false -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "invalidator.name" . }}
  labels: {{- include "invalidator.labels" . | nindent 4 }}
spec:
  {{- if hasKey $budget "minAvailable" }}
  minAvailable: {{ $budget.minAvailable }}
  {{- else }}
  maxUnavailable: {{ dig "maxUnavailable" 1 $budget }}
  {{- end }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "invalidator.selector" . | nindent 6 }}
{{- end }}
