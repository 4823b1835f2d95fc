# The text of invalidator.yaml: --set-file config=invalidator.yaml
# It is text, not values, because Helm would respell numbers such as 01 in rules.
config: ""

# More files of rules, found by rule_files: ["rules/*.yaml"]:
# --set-file ruleFiles.orders=rules/orders.yaml
ruleFiles: {}

# Instead of those two: a ConfigMap of your own, whose key invalidator.yaml is the configuration. Its other keys become files beside that.
existingConfigMap: ""
# With that, tools that only render the chart cannot read it, and must be told "kafka" if it has that section.
queue: ""

# A Secret whose keys become files under /etc/invalidator-secret, as in password_file: /etc/invalidator-secret/MYSQL_PASSWORD.
# Those follow a rotation. The keys are ${VARIABLES} too, which keep the value with which the pod started.
secretName: ""
# A Secret whose keys become files under /etc/tls, as in ca_file: /etc/tls/ca.crt.
tlsSecretName: ""

image:
  repository: invalidator
  tag: "" # the chart's appVersion
  digest: "" # such as sha256:…, which then decides
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The name of the objects, instead of one made from the release's.
fullnameOverride: ""
# Labels for every object and pod.
commonLabels: {}
service: {annotations: {}}
# What is given here replaces that part of the chart's own.
livenessProbe: {}
readinessProbe: {}

# 0 is three with Kafka and one without. The embedded queue takes no more.
replicas: 0

# With Kafka: one Deployment that captures and one that applies. Each may have replicas and resources of its own.
split: {enabled: false, capture: {}, apply: {}}

# No workers run, as `checkpoint` needs.
stopped: false

# A hook runs `check --offline --secrets` and `test` on the configuration, and stops a release that fails them.
preflight: true

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 256Mi}

# For the embedded queue.
persistence:
  size: 2Gi # twice queue_limit
  storageClassName: ""
  existingClaim: "" # instead of a new one

# With a name and no create, the pods use one that exists.
serviceAccount: {create: false, name: "", annotations: {}, automountToken: false}

# As in a pod's spec. Jobs get them too.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}
extraEnv: []
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []
extraContainers: [] # sidecars, which need Kubernetes 1.29
# Each replaces the chart's own, which fits the restricted profile.
podSecurityContext: {}
securityContext: {}

# minAvailable, if given, counts instead.
podDisruptionBudget: {enabled: true, maxUnavailable: 1}

networkPolicy:
  enabled: false
  from: [] # who may read the page and the metrics; by default the pods of this namespace
  egress: [] # if any rule is given, pods reach only these and DNS

# These two need the Prometheus Operator.
serviceMonitor: {enabled: false, labels: {}}
prometheusRule:
  enabled: false
  labels: {}
  selector: "" # of this release's series; by default the namespace and job that the ServiceMonitor gives
  # Changes to files/alerts.yaml, as InvalidatorSourceLag: {threshold: 60, for: 5m, labels: {severity: critical}},
  # or {enabled: false}.
  alerts: {}

# Each makes a Job, which outlives upgrades. Once it has succeeded, the same request in the next revision makes none, unless id differs.
replay: # `invalidator replay`, if from is set
  source: ""
  from: "" # give it with --set-literal if it has a comma
  args: [] # such as [--rule, orders, --rate, "5000"]
  id: ""
checkpoint: # `invalidator checkpoint set`, if to is set
  source: ""
  to: ""
  id: ""
