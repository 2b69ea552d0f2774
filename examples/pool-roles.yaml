# Shows each node's pool in the ROLES column of `kubectl get nodes`, also for pools that do not exist yet.
apiVersion: taintkeeper.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: pool-roles
spec:
  nodeNames: ["*"]
  roleFrom: [karpenter.sh/nodepool, eks.amazonaws.com/nodegroup]
