# Edit invalidator.yaml and the image, create the Secret "invalidator", then:
#   kubectl apply -k deploy/kustomize
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [manifests.yaml]
configMapGenerator:
  - {name: invalidator, files: [invalidator.yaml]} # its name changes with it, which rolls the pods
images:
  - {name: invalidator, newName: invalidator}
