# Keeps pods off a new GPU node until the device plugin is Ready on it.
#
# Install the chart with startupTaints.daemonSetNamespaces={kube-system}. The plugin tolerates only nvidia.com/gpu, so
# let it pass the startup taint too, or no node would ever open:
#
#   kubectl patch daemonset nvidia-device-plugin-daemonset --namespace kube-system --type json --patch \
#     '[{"op": "add", "path": "/spec/template/spec/tolerations/-", "value": {"key": "example.com/gpu-not-ready"}}]'
apiVersion: taintkeeper.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: gpu
spec:
  nodeSelector:
    matchLabels:
      eks.amazonaws.com/nodegroup: gpu
  taints:
    - {key: nvidia.com/gpu, effect: NoSchedule}
  startupTaints:
    - key: example.com/gpu-not-ready
      effect: NoSchedule
      until:
        daemonSet: {namespace: kube-system, name: nvidia-device-plugin-daemonset}  # as eksctl names it
