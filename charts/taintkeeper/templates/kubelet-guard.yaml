{{- if .Values.kubeletGuard.enabled -}}
# NodeRestriction stops a kubelet from changing its taints, but not its annotations.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "taintkeeper.metadata" (list . "taintkeeper-kubelet-guard") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes, nodes/status], scope: "*"}
  matchConditions:
    - name: is-a-kubelet
      expression: has(request.userInfo.groups) && 'system:nodes' in request.userInfo.groups
  variables:
    - name: new
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: old
      expression: "oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
  validations:
    - expression: variables.new[?'taintkeeper.dev/paused'] == variables.old[?'taintkeeper.dev/paused']
      message: a kubelet may not set or remove the annotation taintkeeper.dev/paused
      reason: Forbidden
    - expression: >-
        request.operation == 'CREATE' ||
        variables.new[?'taintkeeper.dev/applied'] == variables.old[?'taintkeeper.dev/applied']
      message: a kubelet may not change the annotation taintkeeper.dev/applied
      reason: Forbidden
    # Validation runs after mutation, so the lines that admission added arrive here as the kubelet's own. Such a line
    # claims a taint, so forging one gains nothing over registering without the taint, or with the value after `was`.
    - expression: >-
        request.operation != 'CREATE' || !('taintkeeper.dev/applied' in variables.new) ||
        variables.new['taintkeeper.dev/applied'].matches(
        r'^v[1-4](\n(taint|startup) [-\w./]+(=[-\w.]+)?:(NoSchedule|PreferNoSchedule|NoExecute) by [-a-z0-9.]+(\(retain\))?( was "[-\w.]*")?)+$') &&
        !variables.new['taintkeeper.dev/applied'].matches(r'\nstartup [^\n]*"')
      message: a kubelet may not register with a taintkeeper.dev/applied annotation of its own
      reason: Forbidden
{{ include "taintkeeper.enforce" (list . "taintkeeper-kubelet-guard") }}
{{- end }}
