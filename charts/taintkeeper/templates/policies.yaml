{{- /*
Helm 3 lets the API server drop a misspelt field, which could widen a selector. Takes a path, a value and its schema.
*/}}
{{- define "taintkeeper.checkFields" }}
{{- $path := index . 0 }}{{ $value := index . 1 }}{{ $schema := index . 2 }}
{{- if and (kindIs "map" $value) $schema.properties }}
{{- range $name, $field := $value }}
{{- if not (hasKey $schema.properties $name) }}
{{- fail (printf "%s.%s is no field of a policy's spec; use one of: %s" $path $name (keys $schema.properties | sortAlpha | join ", ")) }}
{{- end }}
{{- include "taintkeeper.checkFields" (list (printf "%s.%s" $path $name) $field (get $schema.properties $name)) }}
{{- end }}
{{- else if kindIs "map" $value }}
{{- range $name, $text := $value }}{{ if kindIs "invalid" $text }}
{{- fail (printf "%s.%s is null, which could mean an empty value or no key; write \"\", or take the key out" $path $name) }}
{{- end }}{{ end }}
{{- else if and (kindIs "slice" $value) $schema.items }}
{{- range $i, $item := $value }}
{{- include "taintkeeper.checkFields" (list (printf "%s[%d]" $path $i) $item $schema.items) }}
{{- end }}
{{- end }}
{{- end }}

{{- range $name, $spec := .Values.policies }}{{ if not (kindIs "invalid" $spec) }}
{{- /* lookup finds nothing under helm template, whose caller applies the objects in an order of its own. */}}
{{- if and (not ($.Capabilities.APIVersions.Has "taintkeeper.dev/v1alpha1")) (not $.Values.crd.installFirst) (lookup "v1" "Namespace" "" "default") }}
{{- fail "Helm can create policies only once their CRD exists; for a first install that has policies, add --set crd.installFirst=true" }}
{{- end }}
{{- $version := first ($.Files.Get "files/crd.yaml" | fromYaml).spec.versions }}
{{- include "taintkeeper.checkFields" (list (print "policies." $name) $spec $version.schema.openAPIV3Schema.properties.spec) }}
---
apiVersion: taintkeeper.dev/v1alpha1
kind: NodeTaintPolicy
{{ include "taintkeeper.metadata" (list $ (quote $name)) }}
spec: {{ toJson $spec }}
{{- end }}{{ end }}
