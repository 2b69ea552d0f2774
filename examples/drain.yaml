# Clears the batch groups of other pods, a tenth of the nodes at a time and within their disruption budgets.
#
# First give the pods that are to stay, DaemonSets included, a toleration that covers NoExecute:
#
#   tolerations: [{key: dedicated, value: batch}]
#
# One for NoSchedule alone does not, and that is all that GPU pods and NVIDIA's device plugin have for nvidia.com/gpu.
# `taintkeeper plan -f` lists the pods that would go.
apiVersion: taintkeeper.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: batch-only
spec:
  nodeSelector:
    matchExpressions:
      - {key: eks.amazonaws.com/nodegroup, operator: Matches, values: ["batch-*"]}
  taints:
    - {key: dedicated, value: batch, effect: NoExecute}
  rollout: {strategy: Drain, maxUnavailable: 10%}
