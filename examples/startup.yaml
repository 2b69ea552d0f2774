# Keeps pods off a new GPU node until the device plugin is Ready on it. The plugin must tolerate the taint.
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
        daemonSet: {namespace: kube-system, name: nvidia-device-plugin}
