# Made from the chart by `make generate`. Do not edit.
---
# Source: invalidator/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: invalidator
  labels:
    app.kubernetes.io/instance: invalidator
    app.kubernetes.io/name: invalidator
spec:
  replicas: 3
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector:
    matchLabels:
      app.kubernetes.io/name: invalidator
      app.kubernetes.io/instance: "invalidator"
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/component: worker
        app.kubernetes.io/instance: invalidator
        app.kubernetes.io/name: invalidator
    spec:
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: invalidator
              app.kubernetes.io/instance: "invalidator"
              app.kubernetes.io/component: worker
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: invalidator
              app.kubernetes.io/instance: "invalidator"
              app.kubernetes.io/component: worker
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {}} # for the list of keys during a scan of Memcached
        - name: config
          configMap:
            name: invalidator
            items:
              - {key: invalidator.yaml, path: invalidator.yaml}
        - {name: invalidator-secret, secret: {secretName: "invalidator"}}
      containers:
        - name: invalidator
          args: [run]
          ports:
            - {name: http, containerPort: 9480}
          livenessProbe: {"failureThreshold":6,"httpGet":{"path":"/healthz","port":"http"},"periodSeconds":10,"timeoutSeconds":5}
          readinessProbe: {"httpGet":{"path":"/readyz","port":"http"},"periodSeconds":2,"timeoutSeconds":2}
          image: "invalidator:0.1.0"
          imagePullPolicy: IfNotPresent
          workingDir: /etc/invalidator
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {"limits":{"memory":"256Mi"},"requests":{"cpu":"100m","memory":"128Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          env:
            - {name: INVALIDATOR_HTTP_LISTEN, value: ":9480"}
          envFrom:
            - secretRef: {name: "invalidator"}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/invalidator, readOnly: true}
            - {name: invalidator-secret, mountPath: /etc/invalidator-secret, readOnly: true}
---
# Source: invalidator/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: invalidator
  labels:
    app.kubernetes.io/instance: invalidator
    app.kubernetes.io/name: invalidator
spec:
  # The page and the metrics matter most while a pod is not ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: invalidator
    app.kubernetes.io/instance: "invalidator"
    app.kubernetes.io/component: worker
  ports:
    - {name: http, port: 9480, targetPort: http}
---
# Source: invalidator/templates/budget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: invalidator
  labels:
    app.kubernetes.io/instance: invalidator
    app.kubernetes.io/name: invalidator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: invalidator
      app.kubernetes.io/instance: "invalidator"
      app.kubernetes.io/component: worker
---
# Source: invalidator/templates/tools.yaml
apiVersion: batch/v1
kind: CronJob
metadata:
  name: invalidator-tools
  labels:
    app.kubernetes.io/instance: invalidator
    app.kubernetes.io/name: invalidator
spec:
  suspend: true
  schedule: "@yearly"
  jobTemplate:
    spec:
      backoffLimit: 0
      ttlSecondsAfterFinished: 0
      template:
        metadata:
          labels:
            app.kubernetes.io/instance: invalidator
            app.kubernetes.io/name: invalidator
          annotations: {}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            fsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: tmp, emptyDir: {}} # for the list of keys during a scan of Memcached
            - name: config
              configMap:
                name: invalidator
                items:
                  - {key: invalidator.yaml, path: invalidator.yaml}
            - {name: invalidator-secret, secret: {secretName: "invalidator"}}
          containers:
            - name: idle
              args: ["idle","8h"]
              image: "invalidator:0.1.0"
              imagePullPolicy: IfNotPresent
              workingDir: /etc/invalidator
              terminationMessagePolicy: FallbackToLogsOnError
              resources: {"limits":{"memory":"256Mi"},"requests":{"cpu":"100m","memory":"128Mi"}}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              env:
                - {name: INVALIDATOR_HTTP_LISTEN, value: ":9480"}
              envFrom:
                - secretRef: {name: "invalidator"}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
                - {name: config, mountPath: /etc/invalidator, readOnly: true}
                - {name: invalidator-secret, mountPath: /etc/invalidator-secret, readOnly: true}
