apiVersion: v1
kind: Service
{{ include "taintkeeper.metadata" (list . "taintkeeper" .Release.Namespace (dict "app.kubernetes.io/component" "metrics")) }}
spec:
  selector:
    {{- include "taintkeeper.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.monitoring.port }}, targetPort: metrics, protocol: TCP}
{{- with .Values.monitoring.serviceMonitor }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "taintkeeper.metadata" (list $ "taintkeeper" $.Release.Namespace .labels) }}
spec:
  selector:
    matchLabels:
      {{- include "taintkeeper.selector" $ | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - {{ include "taintkeeper.endpoint" . }}
{{- end }}{{ end }}
{{- with .Values.monitoring.podMonitor }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "taintkeeper.metadata" (list $ "taintkeeper" $.Release.Namespace .labels) }}
spec:
  selector:
    matchLabels:
      {{- include "taintkeeper.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    - {{ include "taintkeeper.endpoint" . }}
{{- end }}{{ end }}
{{- with .Values.monitoring.prometheusRule }}{{ if .enabled }}
{{- $rules := $.Files.Get "files/alerts.yaml" | fromYaml }}
{{- $url := .runbookUrl }}
{{- range (first $rules.groups).rules }}
{{- $_ := set .annotations "runbook_url" (.annotations.runbook_url | replace "docs/operating.md" $url) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "taintkeeper.metadata" (list $ "taintkeeper" $.Release.Namespace .labels) }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}{{ end }}
{{- with .Values.monitoring.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "taintkeeper.metadata" (list $ "taintkeeper-dashboard" $.Release.Namespace .labels) }}
data:
  taintkeeper.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}{{ end }}
