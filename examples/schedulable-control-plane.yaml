# Lets ordinary pods run on the control plane of a small cluster. Deleting this policy does not put the taint back.
apiVersion: taintkeeper.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: schedulable-control-plane
spec:
  nodeSelector:
    matchExpressions:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  remove:
    taints:
      - key: node-role.kubernetes.io/control-plane
