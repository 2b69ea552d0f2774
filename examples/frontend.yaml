# Keeps an EKS managed node group for pods that tolerate frontend=true, and evicts the others.
apiVersion: taintkeeper.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: frontend
spec:
  nodeSelector:
    matchLabels:
      eks.amazonaws.com/nodegroup: frontend
  taints:
    - {key: frontend, value: "true", effect: NoExecute}
  labels:
    node-role.kubernetes.io/frontend: ""
