{{- /* An upgrade with --reuse-values does not get the defaults of values that are new, so any may be nil. */ -}}

{{/* What every pod has: beside its labels, */}}
{{- define "invalidator.podLabels" -}}
{{- include "invalidator.labels" . }}
{{- range $name, $value := .Values.podLabels }}
{{ $name }}: {{ quote $value }}
{{- end }}
{{- end }}

{{/* in its spec, ending with the volume of the ConfigMap that is given after the root, */}}
{{- define "invalidator.anyPod" -}}
{{- $values := (first .).Values -}}
enableServiceLinks: false
{{- with $values.podSecurityContext }}
securityContext: {{ toJson . }}
{{- else }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}
{{- range $name := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $values $name }}
{{ $name }}: {{ toJson . }}
{{- end }}
{{- end }}
volumes:
  - {name: tmp, emptyDir: {}} # for the list of keys during a scan of Memcached
  - name: config
    configMap:
      name: {{ last . }}
      items:
        - {key: invalidator.yaml, path: invalidator.yaml}
        {{- range $name, $_ := $values.ruleFiles }}
        - {key: "rules.{{ $name }}", path: "rules/{{ $name }}.yaml"}
        {{- end }}
{{- end }}

{{/* and in its container, ending with the mounts. */}}
{{- define "invalidator.anyContainer" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
workingDir: /etc/invalidator
resources: {{ toJson .Values.resources }}
{{- with .Values.securityContext }}
securityContext: {{ toJson . }}
{{- else }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: config, mountPath: /etc/invalidator, readOnly: true}
{{- end }}

{{/* A pod that reaches the servers. It takes the root, and whether it has the embedded queue's state. */}}
{{- define "invalidator.pod" -}}
{{- $root := first . }}
{{- $name := include "invalidator.name" $root }}
{{- $account := $root.Values.serviceAccount | default dict }}
{{- if or $account.create $account.name -}}
serviceAccountName: {{ $account.name | default $name | quote }}
{{ end -}}
automountServiceAccountToken: {{ $account.automountToken | default false }}
{{- with $root.Values.extraContainers }}
initContainers: {{- /* As sidecars they start first, stop last, and let a Job end. */}}
  {{- range . }}
  - {{ merge (deepCopy .) (dict "restartPolicy" "Always") | toJson }}
  {{- end }}
{{- end }}
{{ include "invalidator.anyPod" (list $root $name) }}
  {{- with $root.Values.tlsSecretName }}
  - {name: tls, secret: {secretName: {{ quote . }}}}
  {{- end }}
  {{- range $root.Values.extraVolumes }}
  - {{ toJson . }}
  {{- end }}
  {{- if last . }}
  - name: state
    persistentVolumeClaim: {claimName: {{ $name }}}
  {{- end }}
{{- end }}

{{/* Its container, which takes the same. */}}
{{- define "invalidator.container" -}}
{{- $values := (first .).Values -}}
env:
  - {name: INVALIDATOR_HTTP_LISTEN, value: ":9480"}
  {{- if last . }}
  - {name: INVALIDATOR_STATE_DIR, value: /var/lib/invalidator}
  {{- end }}
  {{- range $values.extraEnv }}
  - {{ toJson . }}
  {{- end }}
{{- if or $values.secretName $values.extraEnvFrom }}
envFrom:
  {{- with $values.secretName }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
  {{- range $values.extraEnvFrom }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
{{ include "invalidator.anyContainer" (first .) }}
  {{- if $values.tlsSecretName }}
  - {name: tls, mountPath: /etc/tls, readOnly: true}
  {{- end }}
  {{- range $values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
  {{- if last . }}
  - {name: state, mountPath: /var/lib/invalidator}
  {{- end }}
{{- end }}
