{{- if ne .Values.preflight false }}
{{- $name := print (include "invalidator.name" .) "-preflight" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "invalidator.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data: {{- include "invalidator.files" . | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  labels: {{- include "invalidator.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "invalidator.podLabels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "invalidator.anyPod" (list . $name) | nindent 6 }}
      containers:
        {{- range list (list "check" "--offline") (list "test" "--allow-empty") }}
        - name: {{ first . }}
          args: {{ toJson . }}
          {{- include "invalidator.anyContainer" $ | nindent 10 }}
        {{- end }}
{{- end }}
