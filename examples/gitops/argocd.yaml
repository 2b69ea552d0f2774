# The chart and the policies are two Applications. In one, a chart upgrade could come between pruning a renamed policy
# and applying its successor, and a deleted policy's taints wait only 5 s.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: taintkeeper
  namespace: argocd
spec:
  project: default
  destination: {server: "https://kubernetes.default.svc", namespace: taintkeeper}
  sources:
    - repoURL: https://git.example.com/platform/taintkeeper.git
      targetRevision: main
      path: charts/taintkeeper
      helm:
        valuesObject:
          image: {repository: registry.example.com/taintkeeper}
          # Or policy. See docs/joining.md.
          admission: {mode: webhook}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: node-policies
  namespace: argocd
spec:
  project: default
  destination: {server: "https://kubernetes.default.svc"}
  sources:
    - repoURL: https://git.example.com/platform/cluster.git
      targetRevision: main
      path: node-policies
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    # Do not add PruneLast. It prunes once all else is healthy, and a renamed policy with a new value ties with the old
    # one until that is pruned. This option keeps other policies from delaying the new one.
    syncOptions: [ApplyOutOfSyncOnly=true]
    # The first sync fails until the chart has brought the CRD.
    retry: {limit: 10, refresh: true, backoff: {duration: 5s, factor: 2, maxDuration: 1m}}
