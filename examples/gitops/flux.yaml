# The policies wait for the chart, and so for the CRD. Flux reads a policy's status without a health script, and
# prunes only after it has applied.
#
# In the cluster repository, ./taintkeeper holds flux-release.yaml and ./node-policies holds the policies.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: taintkeeper, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./taintkeeper
  interval: 10m
  prune: true
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: node-policies, namespace: flux-system}
spec:
  dependsOn: [{name: taintkeeper}]
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./node-policies
  interval: 10m
  prune: true
  wait: true
  # A new revision waits until the health check has ended, and a revert must be able to stop a drain. During a longer
  # drain the Kustomization is not Ready, and is checked again.
  timeout: 30s
  retryInterval: 1m
