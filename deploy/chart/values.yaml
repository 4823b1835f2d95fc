# The text of invalidator.yaml: --set-file config=invalidator.yaml
# It is text, not values, because Helm would respell numbers such as 01 in rules.
config: ""

# More files of rules, found by rule_files: ["rules/*.yaml"]:
# --set-file ruleFiles.orders=rules/orders.yaml
ruleFiles: {}

# A Secret whose keys become the ${VARIABLES} of the configuration.
secretName: ""
# A Secret whose keys become files under /etc/tls, as in ca_file: /etc/tls/ca.crt.
tlsSecretName: ""

image:
  repository: invalidator
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# 0 is three with Kafka and one without. The embedded queue takes no more.
replicas: 0

# With Kafka: one Deployment that captures and one that applies. Each may have replicas and resources of its own.
split: {enabled: false, capture: {}, apply: {}}

# No workers run, as `checkpoint` needs.
stopped: false

# A hook runs `check --offline` and `test` on the configuration, and stops a release that fails them.
preflight: true

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 256Mi}

# For the embedded queue.
persistence:
  size: 2Gi # twice queue_limit
  storageClassName: ""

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

# Each makes a Job, which outlives upgrades. The same request in the next revision makes none, unless id differs.
replay: # `invalidator replay`, if from is set
  source: ""
  from: ""
  args: [] # such as [--rule, orders, --rate, "5000"]
  id: ""
checkpoint: # `invalidator checkpoint set`, if to is set
  source: ""
  to: ""
  id: ""
