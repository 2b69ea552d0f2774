{{- /* A template, because Helm never upgrades what is in crds/. Deleting a CRD deletes every policy, so no tool may. */ -}}
{{- if and .Values.crd.installFirst (not .Values.crd.install) }}
{{- fail "crd.installFirst installs the CRD, and crd.install says not to; turn both on, or both off" }}
{{- end }}
{{- if .Values.crd.install }}
{{- $metadata := `
metadata:
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    argocd.argoproj.io/sync-wave: "-1"
    kustomize.toolkit.fluxcd.io/prune: disabled
` }}
{{- with .Values.commonLabels }}{{ $metadata = printf "%s  labels: %s\n" $metadata (toJson .) }}{{ end }}
{{- .Files.Get "files/crd.yaml" | replace "\r\n" "\n" | replace "\nmetadata:\n" $metadata }}
{{- end }}
