{{- $isCritical := has .Values.priorityClassName (list "system-cluster-critical" "system-node-critical") }}
{{- if and $isCritical (ne .Release.Namespace "kube-system") .Values.resourceQuota.enabled -}}
# GKE admits a critical pod outside kube-system only if a quota covers its class. This one is too large to limit anything.
apiVersion: v1
kind: ResourceQuota
{{ include "taintkeeper.metadata" (list . "taintkeeper-critical-pods" .Release.Namespace) }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
