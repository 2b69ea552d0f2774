# taintkeeper.yaml is generated from the chart, in webhook mode, which works on every cluster.
# Objects go in more than one namespace, so do not set `namespace` over this; render the chart instead.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - taintkeeper.yaml
