# Keeps each new node closed until its pool label arrives, which on kOps is after it has registered. The write that
# opens it also puts on the taints of the policies that select by that label. For another label, change both keys.
#
# A node that never gets the label stays closed, so leave such nodes out of the selector. `taintkeeper plan -f` names
# those that lack it today.
apiVersion: taintkeeper.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: await-pool
spec:
  nodeSelector:
    matchExpressions:
      # Whatever sets the label may run on the control plane, so those nodes open as soon as they have their role.
      - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
  startupTaints:
    - key: example.com/pool-unknown
      effect: NoSchedule
      until: {label: kops.k8s.io/instancegroup}
---
apiVersion: taintkeeper.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: ingress
spec:
  nodeSelector:
    matchLabels:
      kops.k8s.io/instancegroup: ingress
  taints:
    - {key: ingress, effect: NoSchedule}
