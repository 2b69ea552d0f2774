# Dedicates every node group whose name starts with "app". The taint keeps other pods off, and the label lets a
# pod ask for the group:
#
#   tolerations: [{key: dedicated, value: app, effect: NoSchedule}]
#   nodeSelector: {kube/nodetype: app}
apiVersion: taintkeeper.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: dedicated
spec:
  nodeSelector:
    matchExpressions:
      - {key: eks.amazonaws.com/nodegroup, operator: Matches, values: ["app*"]}
  taints:
    - {key: dedicated, value: app, effect: NoSchedule}
  labels:
    kube/nodetype: app
