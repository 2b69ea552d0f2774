apiVersion: v1
kind: Service
{{ include "taintkeeper.metadata" (list . "taintkeeper" .Release.Namespace) }}
    app.kubernetes.io/component: metrics
spec:
  selector:
    {{- include "taintkeeper.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.monitoring.port }}, targetPort: metrics, protocol: TCP}
{{- $metadata := include "taintkeeper.metadata" (list . "taintkeeper" .Release.Namespace) }}
{{- with .Values.monitoring.serviceMonitor }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ $metadata }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "taintkeeper.selector" $ | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - {port: metrics, path: /metrics}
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
{{ $metadata }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}{{ end }}
{{- with .Values.monitoring.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "taintkeeper.metadata" (list $ "taintkeeper-dashboard" $.Release.Namespace) }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  taintkeeper.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}{{ end }}
