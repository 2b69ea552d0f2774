{{- $webhook := eq (include "taintkeeper.admission" .) "webhook" }}
{{- $host := ternary "[::]" "0.0.0.0" .Values.ipv6 -}}
apiVersion: apps/v1
kind: Deployment
{{ include "taintkeeper.metadata" (list . "taintkeeper" .Release.Namespace) }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if .Values.hostNetwork }}
  # A new pod may need the old one's ports.
  strategy: {rollingUpdate: {maxUnavailable: 1}}
  {{- end }}
  selector:
    matchLabels:
      {{- include "taintkeeper.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "taintkeeper.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: taintkeeper
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      # The first toleration that matches decides, so the timed ones come before the one for every taint.
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: {{ .Values.deadNodeSeconds }}}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: {{ .Values.deadNodeSeconds }}}
        - {operator: Exists}
      affinity:
        {{- with .Values.nodeAffinity }}
        nodeAffinity: {{ toJson . }}
        {{- end }}
        # Unlike a spread constraint this counts terminating pods, so it also steers a replacement away from the
        # dead or drained node, whose taints it tolerates.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "taintkeeper.selector" . | nindent 20 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: taintkeeper
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --leader-elect
            - --namespace={{ .Release.Namespace }}
            - --listen={{ $host }}:{{ .Values.monitoring.port }}
            - --log-format={{ .Values.logFormat }}
            - --orphan-grace={{ .Values.orphanGrace }}
            - --stuck-after={{ .Values.startupTaints.stuckAfter }}
            {{- /* helm upgrade --reuse-values gives none of the values that an earlier chart lacked. */}}
            {{- $hold := .Values.hold | default dict }}
            {{- range $name := list "nodes" "percent" }}
            {{- if hasKey $hold $name }}
            - --hold-{{ $name }}={{ get $hold $name | int }}
            {{- end }}
            {{- end }}
            {{- with $hold.window }}
            - --hold-window={{ . }}
            {{- end }}
            {{- if $hold.whenBudgetBreaks }}
            - --hold-when-budget-breaks
            {{- end }}
            {{- if $webhook }}
            - --webhook-listen={{ $host }}:{{ .Values.admission.port }}
            {{- end }}
          {{- with .Values.env }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.monitoring.port }}, protocol: TCP}
            {{- if $webhook }}
            - {name: webhook, containerPort: {{ .Values.admission.port }}, protocol: TCP}
          # Keeps serving until the Service has stopped sending requests here.
          lifecycle: {preStop: {sleep: {seconds: 3}}}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "taintkeeper.metadata" (list . "taintkeeper" .Release.Namespace) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "taintkeeper.selector" . | nindent 6 }}
