# Helm looks every kind up before it creates anything, except what is in a crds/ folder. So a first install that has
# policies needs the CRD there. It is in a subchart because a crds/ folder cannot be turned off in any other way.
apiVersion: v2
name: crd
description: The NodeTaintPolicy CRD, ahead of the rest of the release, which then adopts it
version: 1.0.0
