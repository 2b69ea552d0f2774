{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "taintkeeper.metadata" (list . "taintkeeper" .Release.Namespace) }}
spec:
  podSelector:
    matchLabels:
      {{- include "taintkeeper.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: {{ .Values.monitoring.port }}, protocol: TCP}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- if eq (include "taintkeeper.admission" .) "webhook" }}
    # A managed control plane is no pod and has no fixed address.
    - ports: [{port: {{ .Values.admission.port }}, protocol: TCP}]
    {{- end }}
  egress:
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts }}
        - {port: {{ . }}, protocol: TCP}
        {{- end }}
        # Some clusters give pods the API server's name in place of its address.
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
{{- end }}
