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

{{/* What the worker and the replay have in common: of the pod, */}}
{{- define "invalidator.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- range $name := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $.Values $name }}
{{ $name }}: {{ toJson . }}
{{- end }}
{{- end }}
volumes:
  - {name: tmp, emptyDir: {}} # for the list of keys during a scan of Memcached
  - name: config
    configMap:
      name: {{ include "invalidator.name" . }}
      items:
        - {key: invalidator.yaml, path: invalidator.yaml}
        {{- range $name, $_ := .Values.ruleFiles }}
        - {key: "rules.{{ $name }}", path: "rules/{{ $name }}.yaml"}
        {{- end }}
  {{- with .Values.tlsSecretName }}
  - name: tls
    secret: {secretName: {{ quote . }}}
  {{- end }}
{{- end }}

{{/* and of the container. */}}
{{- define "invalidator.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
workingDir: /etc/invalidator
{{- with .Values.secretName }}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{- end }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: config, mountPath: /etc/invalidator, readOnly: true}
  {{- if .Values.tlsSecretName }}
  - {name: tls, mountPath: /etc/tls, readOnly: true}
  {{- end }}
{{- end }}
