split: {enabled: true, capture: {replicas: 2}, apply: {resources: {limits: {memory: 1Gi}}}}
serviceAccount: {create: true, annotations: {role: reader}}
podLabels: {team: shop}
podAnnotations: {mesh: "off"}
priorityClassName: system-cluster-critical
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: fast, operator: Exists}]}}]
podSecurityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
securityContext: &confined {runAsGroup: 1001, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
extraEnv: [{name: REGION, value: north}]
extraEnvFrom: [{configMapRef: {name: common}}]
extraVolumes: [{name: token, emptyDir: {medium: Memory}}]
extraVolumeMounts: [{name: token, mountPath: /run/token}]
extraContainers: [{name: tokens, image: tokens, securityContext: *confined}]
podDisruptionBudget: {minAvailable: 50%}
networkPolicy: {enabled: true, egress: [{ports: [{port: 3306}]}]}
prometheusRule:
  alerts:
    InvalidatorSourceLag: {threshold: 90, for: 10m, labels: {severity: critical}}
    InvalidatorRuleNeverHits: {enabled: false}
replay: {source: db, from: 1h}
