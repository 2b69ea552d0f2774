apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: taintkeeper, namespace: flux-system}
spec:
  url: https://git.example.com/platform/taintkeeper.git
  ref: {branch: main}
  interval: 1h
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: taintkeeper, namespace: flux-system}
spec:
  releaseName: taintkeeper
  targetNamespace: taintkeeper
  interval: 10m
  install: {createNamespace: true}
  chart:
    spec:
      chart: charts/taintkeeper
      reconcileStrategy: Revision
      sourceRef: {kind: GitRepository, name: taintkeeper}
  values:
    image: {repository: registry.example.com/taintkeeper}
