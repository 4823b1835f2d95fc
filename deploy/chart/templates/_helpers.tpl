{{- define "invalidator.name" -}}
{{ contains "invalidator" .Release.Name | ternary .Release.Name (print .Release.Name "-invalidator") | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "invalidator.labels" -}}
app.kubernetes.io/name: invalidator
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "invalidator.selector" -}}
{{ include "invalidator.labels" . }}
app.kubernetes.io/component: worker
{{- end }}

{{/* The text of the configuration, once it is known to be YAML. */}}
{{- define "invalidator.config" -}}
{{- $text := required "give the configuration: --set-file config=invalidator.yaml" .Values.config }}
{{- with (fromYaml $text).Error }}{{ fail (print "config is not YAML; `invalidator check --offline` says where: " .) }}{{ end }}
{{- $text }}
{{- end }}

{{/* "true" with Kafka, else nothing. */}}
{{- define "invalidator.kafka" -}}
{{ if (include "invalidator.config" . | fromYaml).kafka }}true{{ end }}
{{- end }}

{{/* The data of a ConfigMap with the configuration. */}}
{{- define "invalidator.files" -}}
invalidator.yaml: {{ include "invalidator.config" . | quote }}
{{- range $name, $text := .Values.ruleFiles }}
rules.{{ $name }}: {{ quote $text }}
{{- end }}
{{- end }}

{{/* What tells one request for a Job from another. It takes the root and "replay" or "checkpoint". */}}
{{- define "invalidator.request" -}}
{{- $asked := get (first .).Values (last .) | default dict }}
{{- if or $asked.from $asked.to }}{{ list $asked.source $asked.from $asked.to $asked.args ($asked.id | default "") | toJson | sha256sum | trunc 16 }}{{ end }}
{{- end }}

{{/* "true" if there is such a request and the last revision had not the same, as it has under --reuse-values. */}}
{{- define "invalidator.newRequest" -}}
{{- $root := first . }}
{{- $last := lookup "v1" "ConfigMap" $root.Release.Namespace (include "invalidator.name" $root) | dig "metadata" "annotations" (print "invalidator/" (last .)) "" }}
{{- with include "invalidator.request" . }}{{ if ne . $last }}true{{ end }}{{ end }}
{{- end }}

{{/* The name of its Job. */}}
{{- define "invalidator.job" -}}
{{ include "invalidator.name" (first .) | trunc 46 | trimSuffix "-" }}-{{ last . }}-{{ (first .).Release.Revision }}
{{- end }}
