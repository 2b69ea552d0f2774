{{- if has .Values.editGuard.action (list "Warn" "Deny") -}}
# Objects to a hand edit that the controller would undo, since pods can land before the repair. It is against
# mistakes and not against intent: whoever also takes the line out of the record passes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "taintkeeper.metadata" (list . "taintkeeper-edit-guard") }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status], scope: "*"}
  matchConditions:
    - name: is-not-exempt
      {{- /* A JSON list of strings is also one in CEL, so a name stays text. */}}
      {{- $exempt := append (.Values.editGuard.exemptUsers | default list) (printf "system:serviceaccount:%s:taintkeeper" .Release.Namespace) }}
      expression: {{ printf "!(request.userInfo.username in %s)" (toJson $exempt) | toJson }}
    - name: is-not-a-kubelet
      expression: "!has(request.userInfo.groups) || !('system:nodes' in request.userInfo.groups)"
    - name: has-a-record
      expression: "[object, oldObject].all(o, has(o.metadata.annotations) && 'taintkeeper.dev/applied' in o.metadata.annotations)"
    - name: is-not-paused
      expression: >-
        !(object.metadata.?annotations[?'taintkeeper.dev/paused'].orValue('').lowerAscii() in ['true', 'yes', 'on', '1'])
  variables:
    - name: taints
      expression: >-
        [oldObject, object].map(o, o.?spec.?taints.orValue([]).map(t,
        t.key + (t.?value.orValue('') == '' ? '' : '=' + t.value) + ':' + t.effect))
    - name: lostTaints
      expression: variables.taints[0].filter(t, !(t in variables.taints[1]))
    # How the record's line would begin, for each entry that this edit changes or takes off.
    - name: lost
      expression: >-
        variables.lostTaints.map(t, 'taint ' + t + ' by ') + variables.lostTaints.map(t, 'twin ' + t + ' by ') +
        oldObject.metadata.?labels.orValue({}).filter(k,
        object.metadata.?labels[?k] != oldObject.metadata.?labels[?k]).map(k,
        'label ' + k + '=' + oldObject.metadata.labels[k] + ' by ') +
        oldObject.metadata.annotations.filter(k,
        object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k]).map(k,
        'annotation ' + k + '=' + strings.quote(oldObject.metadata.annotations[k]) + ' by ')
    - name: records
      expression: "[oldObject, object].map(o, o.metadata.annotations['taintkeeper.dev/applied'].split('\\n'))"
    - name: broken
      expression: >-
        variables.records[0].filter(line, variables.lost.exists(start, line.startsWith(start)) && line in variables.records[1])
    - name: start
      expression: variables.lost.filter(start, variables.broken[0].startsWith(start))[0]
    - name: policies
      expression: variables.broken[0].substring(size(variables.start)).split(' ')[0].replace('(retain)', '').replace(',', ' ')
  validations:
    - expression: size(variables.broken) == 0
      message: taintkeeper keeps this entry; pause the node first, or run taintkeeper pause POLICY --lift
      messageExpression: >-
        'policy ' + variables.policies + ' keeps ' + variables.start.substring(0, size(variables.start) - 4) +
        ', and would put it back. Edit the policy, or first run "kubectl annotate node ' + object.metadata.name +
        ' taintkeeper.dev/paused=true"' + (variables.start.matches('^(taint|twin) ') ?
        ', or take its taints off everywhere with "taintkeeper pause ' + variables.policies + ' --lift"' : '')
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "taintkeeper.metadata" (list . "taintkeeper-edit-guard") }}
spec:
  policyName: taintkeeper-edit-guard
  validationActions: [{{ .Values.editGuard.action }}]
{{- end }}
