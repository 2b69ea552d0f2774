# Moves other pods off the GPU groups, a tenth of the nodes at a time and within their disruption budgets.
apiVersion: taintkeeper.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: gpu-only
spec:
  nodeSelector:
    matchExpressions:
      - {key: eks.amazonaws.com/nodegroup, operator: Matches, values: ["gpu-*"]}
  taints:
    - {key: nvidia.com/gpu, effect: NoExecute}
  rollout: {strategy: Drain, maxUnavailable: 10%}
