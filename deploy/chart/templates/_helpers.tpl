{{- define "invalidator.name" -}}
{{- $usual := contains "invalidator" .Release.Name | ternary .Release.Name (print .Release.Name "-invalidator") }}
{{- .Values.fullnameOverride | default $usual | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* These select the release's objects, and so never change. */}}
{{- define "invalidator.identity" -}}
app.kubernetes.io/name: invalidator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "invalidator.selector" -}}
{{ include "invalidator.identity" . }}
app.kubernetes.io/component: worker
{{- end }}

{{- define "invalidator.labels" -}}
{{ merge (include "invalidator.identity" . | fromYaml) (.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* The text of the configuration, once it is known to be YAML. That of an existing ConfigMap is empty where the cluster cannot be asked. */}}
{{- define "invalidator.config" -}}
{{- $text := .Values.config }}
{{- if .Values.existingConfigMap }}
  {{- if or $text .Values.ruleFiles }}{{ fail "give either existingConfigMap, or config and ruleFiles" }}{{ end }}
  {{- $text = lookup "v1" "ConfigMap" .Release.Namespace .Values.existingConfigMap | dig "data" "invalidator.yaml" "" }}
{{- else }}
  {{- $_ := required "give the configuration: --set-file config=invalidator.yaml" $text }}
{{- end }}
{{- with (fromYaml $text).Error }}{{ fail (print "config is not YAML; `invalidator check --offline` says where: " .) }}{{ end }}
{{- $text }}
{{- end }}

{{/* "true" with Kafka, else nothing. */}}
{{- define "invalidator.kafka" -}}
{{- with include "invalidator.config" . }}
  {{- if (fromYaml .).kafka }}true{{ end }}
{{- else }}
  {{- if eq ($.Values.queue | default "") "kafka" }}true{{ end }}
{{- end }}
{{- end }}

{{/* The data of a ConfigMap with the configuration. */}}
{{- define "invalidator.files" -}}
invalidator.yaml: {{ include "invalidator.config" . | quote }}
{{- range $name, $text := .Values.ruleFiles }}
rules.{{ $name }}: {{ quote $text }}
{{- end }}
{{- end }}

{{/* The name of that ConfigMap. It changes with the files, so a pod never gets those of another release. */}}
{{- define "invalidator.configMap" -}}
{{- if .Values.existingConfigMap }}
  {{- .Values.existingConfigMap }}
{{- else }}
  {{- include "invalidator.name" . }}-{{ include "invalidator.files" . | sha256sum | trunc 10 }}
{{- end }}
{{- end }}

{{/* The seconds that a worker is given to stop. Templates can read a span of time only by adding it to a date. */}}
{{- define "invalidator.grace" -}}
{{- $timeout := (include "invalidator.config" . | fromYaml).shutdown_timeout | default "20s" | toString }}
{{- toDate "2006-01-02Z07" "1970-01-01Z" | mustDateModify $timeout | unixEpoch | add 10 }}
{{- end }}

{{/* What tells one request for a Job from another. It takes the root and "replay" or "checkpoint". */}}
{{- define "invalidator.request" -}}
{{- $asked := get (first .).Values (last .) | default dict }}
{{- if or $asked.from $asked.to }}{{ list $asked.source $asked.from $asked.to $asked.args ($asked.id | default "") | toJson | sha256sum | trunc 16 }}{{ end }}
{{- end }}

{{/*
"true" if there is such a request, and the last revision that succeeded had not the same. That is the revision whose values --reuse-values takes.
Until requests.yaml has recorded one, the ConfigMap with the plain name has them in its annotations.
*/}}
{{- define "invalidator.newRequest" -}}
{{- $root := first . }}
{{- $name := include "invalidator.name" $root }}
{{- $record := lookup "v1" "ConfigMap" $root.Release.Namespace (print $name "-requests") | default (lookup "v1" "ConfigMap" $root.Release.Namespace $name) }}
{{- $last := $record | dig "metadata" "annotations" (print "invalidator/" (last .)) "" }}
{{- with include "invalidator.request" . }}{{ if or $root.Release.IsInstall (ne . $last) }}true{{ end }}{{ end }}
{{- end }}

{{/* The name of its Job. */}}
{{- define "invalidator.job" -}}
{{ include "invalidator.name" (first .) | trunc 46 | trimSuffix "-" }}-{{ last . }}-{{ (first .).Release.Revision }}
{{- end }}

{{/* The name of the template for a pod in which to run commands. */}}
{{- define "invalidator.tools" -}}
{{ include "invalidator.name" . | trunc 46 | trimSuffix "-" }}-tools
{{- end }}
