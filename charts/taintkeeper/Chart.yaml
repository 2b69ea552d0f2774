apiVersion: v2
name: taintkeeper
description: Keeps a Kubernetes node group's taints and labels on its nodes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [taints, labels, nodes, operator]
dependencies:
  - {name: crd, version: 1.0.0, condition: crd.installFirst}
