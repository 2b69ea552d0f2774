# One Application for the chart and the policies. The chart puts the CRD in sync wave -1, ahead of the policies.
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
          hold: {whenBudgetBreaks: true}
          # Or policy. See docs/joining.md.
          admission: {mode: webhook}
    - repoURL: https://git.example.com/platform/cluster.git
      targetRevision: main
      path: node-policies
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions:
      - CreateNamespace=true
      # A renamed policy is then created before the old one goes.
      - PruneLast=true
