{{- if ne .Values.preflight false }}
{{- $name := print (include "invalidator.name" .) "-preflight" }}
{{- /* An account that this release is yet to make is not there for the hook, which must then do without the secrets. */}}
{{- $account := .Values.serviceAccount | default dict }}
{{- $servers := or (not $account.create) (not (empty (lookup "v1" "ServiceAccount" .Release.Namespace ($account.name | default (include "invalidator.name" .))))) }}
{{- $check := $servers | ternary (list "check" "--offline" "--secrets") (list "check" "--offline") }}
{{- $pod := dict "root" . "configMap" (.Values.existingConfigMap | default $name) "servers" $servers "commands" (list $check (list "test" "--allow-empty")) }}
{{- if not .Values.existingConfigMap }}
---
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
{{- end }}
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
  template: {{- include "invalidator.commandPod" $pod | nindent 4 }}
{{- end }}
