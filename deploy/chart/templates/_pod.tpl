{{- /* An upgrade with --reuse-values does not get the defaults of values that are new, so any may be nil. */ -}}

{{- define "invalidator.podLabels" -}}
{{ merge (include "invalidator.identity" . | fromYaml) (.Values.podLabels | default dict) (.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/*
The spec of a pod, without its containers. It takes a dict:
  root       the chart's context
  configMap  the one to mount
  servers    whether it has the account, the secrets and the sidecars with which a worker reaches the servers
  state      whether it has the embedded queue's volume
  beside     whether it should share the node of a worker, as it must to share that volume
*/}}
{{- define "invalidator.pod" -}}
{{- $values := .root.Values }}
{{- $name := include "invalidator.name" .root }}
{{- $account := .servers | ternary ($values.serviceAccount | default dict) dict }}
{{- if or $account.create $account.name -}}
serviceAccountName: {{ $account.name | default $name | quote }}
{{ end -}}
automountServiceAccountToken: {{ $account.automountToken | default false }}
{{- if and .servers $values.extraContainers }}
initContainers: {{- /* As sidecars they start first, stop last, and let a Job end. */}}
  {{- range $values.extraContainers }}
  - {{ merge (deepCopy .) (dict "restartPolicy" "Always") | toJson }}
  {{- end }}
{{- end }}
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
{{- range $name := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $values $name }}
{{ $name }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- $affinity := $values.affinity | default dict | deepCopy }}
{{- if and .beside .state }}
  {{- $worker := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "invalidator.selector" .root | fromYaml)) }}
  {{- $near := dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $worker)) }}
  {{- $affinity = mergeOverwrite (omit $affinity "podAntiAffinity") (dict "podAffinity" $near) }}
{{- end }}
{{- with $affinity }}
affinity: {{ toJson . }}
{{- end }}
volumes:
  - {name: tmp, emptyDir: {}} # for the list of keys during a scan of Memcached
  - name: config
    configMap:
      name: {{ .configMap }}
      {{- if not $values.existingConfigMap }}
      items:
        - {key: invalidator.yaml, path: invalidator.yaml}
        {{- range $name, $_ := $values.ruleFiles }}
        - {key: "rules.{{ $name }}", path: "rules/{{ $name }}.yaml"}
        {{- end }}
      {{- end }}
  {{- if .servers }}
  {{- with $values.secretName }}
  - {name: invalidator-secret, secret: {secretName: {{ quote . }}}}
  {{- end }}
  {{- with $values.tlsSecretName }}
  - {name: tls, secret: {secretName: {{ quote . }}}}
  {{- end }}
  {{- range $values.extraVolumes }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- if .state }}
  - name: state
    persistentVolumeClaim: {claimName: {{ $values.persistence.existingClaim | default $name | quote }}}
  {{- end }}
{{- end }}

{{/* Its container, without a name and arguments. It takes the same dict. */}}
{{- define "invalidator.container" -}}
{{- $values := .root.Values -}}
{{- $image := $values.image -}}
{{- if $image.digest -}}
image: "{{ $image.repository }}{{ with $image.tag }}:{{ . }}{{ end }}@{{ $image.digest }}"
{{- else -}}
image: "{{ $image.repository }}:{{ $image.tag | default .root.Chart.AppVersion }}"
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
workingDir: /etc/invalidator
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson $values.resources }}
{{- with $values.securityContext }}
securityContext: {{ toJson . }}
{{- else }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
{{- if .servers }}
env:
  - {name: INVALIDATOR_HTTP_LISTEN, value: ":9480"}
  {{- if .state }}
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
{{- end }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: config, mountPath: /etc/invalidator, readOnly: true}
  {{- if .servers }}
  {{- if $values.secretName }}
  - {name: invalidator-secret, mountPath: /etc/invalidator-secret, readOnly: true}
  {{- end }}
  {{- if $values.tlsSecretName }}
  - {name: tls, mountPath: /etc/tls, readOnly: true}
  {{- end }}
  {{- range $values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- if .state }}
  - {name: state, mountPath: /var/lib/invalidator}
  {{- end }}
{{- end }}

{{/* The metadata and the spec of a pod that runs some commands once. It takes that dict with commands, which are lists of arguments. */}}
{{- define "invalidator.commandPod" -}}
metadata:
  labels: {{- include "invalidator.podLabels" .root | nindent 4 }}
  annotations: {{ .root.Values.podAnnotations | default dict | toJson }}
spec:
  restartPolicy: Never
  {{- include "invalidator.pod" . | nindent 2 }}
  containers:
    {{- range .commands }}
    - name: {{ first . }}
      args: {{ toJson . }}
      {{- include "invalidator.container" $ | nindent 6 }}
    {{- end }}
{{- end }}

{{/* That dict as JSON, for a pod that has all that a worker has. It lacks root and commands. */}}
{{- define "invalidator.likeWorker" -}}
{{ dict "configMap" (include "invalidator.configMap" .) "servers" true "state" (not (include "invalidator.kafka" .)) "beside" true | toJson }}
{{- end }}
