{{- $current := include "invalidator.configMap" . }}
{{- if not .Values.existingConfigMap }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $current }}
  labels: {{- include "invalidator.labels" . | nindent 4 }}
  annotations:
    argocd.argoproj.io/sync-options: PruneLast=true # Argo CD cannot look for older pods, so it keeps this until the next release is healthy
data: {{- include "invalidator.files" . | nindent 2 }}
{{- end }}

{{- /* An earlier release's ConfigMap stays for as long as its pods may have to be replaced. */}}
{{- $mounted := list }}
{{- range $kind := list "Deployment" "ReplicaSet" }}
  {{- range (lookup "apps/v1" $kind $.Release.Namespace "").items }}
    {{- if and (eq (dig "metadata" "labels" "app.kubernetes.io/instance" "" .) $.Release.Name) (or .spec.replicas (eq $kind "Deployment")) }}
      {{- range .spec.template.spec.volumes }}
        {{- if eq .name "config" }}{{ $mounted = dig "configMap" "name" "" . | append $mounted }}{{ end }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $name := without (uniq $mounted) $current "" }}
{{- $old := lookup "v1" "ConfigMap" $.Release.Namespace $name }}
{{- $ours := and (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $old) $.Release.Name) (eq (dig "metadata" "labels" "app.kubernetes.io/name" "" $old) "invalidator") }}
{{- if $ours }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "invalidator.labels" $ | nindent 4 }}
  annotations: {{ omit $old.metadata.annotations "meta.helm.sh/release-name" "meta.helm.sh/release-namespace" | toJson }}
data: {{ toJson $old.data }}
{{- end }}
{{- end }}
