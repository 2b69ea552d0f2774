apiVersion: v1
kind: Namespace
metadata:
  name: taintkeeper
  labels:
    pod-security.kubernetes.io/enforce: restricted
