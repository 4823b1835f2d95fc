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

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 256Mi}

# For the embedded queue.
persistence:
  size: 1Gi
  storageClassName: ""

nodeSelector: {}
tolerations: []
podAnnotations: {}

# These two need the Prometheus Operator.
serviceMonitor: {enabled: false, labels: {}}
prometheusRule: {enabled: false, labels: {}}

# With from set, a Job runs `invalidator replay`.
replay:
  source: ""
  from: ""
  args: [] # such as [--rule, orders, --rate, "5000"]
