{{/* Parts of the pod. */}}

{{- define "taintkeeper.image" -}}
{{- $repository := .Values.image.repository }}
{{- with (.Values.global).imageRegistry }}
{{- /* As in Docker, a first part is a registry if it has a dot or a port, or is localhost. */}}
{{- $path := regexReplaceAll `^([^/]*[.:][^/]*|localhost)/` $repository "" }}
{{- $repository = printf "%s/%s" (trimSuffix "/" .) $path }}
{{- end }}
{{- $tag := .Values.image.tag | default .Chart.AppVersion }}
{{- with .Values.image.digest }}{{ $tag = printf "%s@%s" (splitList "@" $tag | first) . }}{{ end }}
{{- printf "%s:%s" $repository $tag }}
{{- end }}

{{/* As a JSON list. Parent charts give global.imagePullSecrets as names or as objects. */}}
{{- define "taintkeeper.pullSecrets" -}}
{{- $secrets := list }}
{{- range concat (.Values.image.pullSecrets | default list) ((.Values.global).imagePullSecrets | default list) }}
{{- $secrets = append $secrets (kindIs "map" . | ternary . (dict "name" .)) }}
{{- end }}
{{- uniq $secrets | toJson }}
{{- end }}

{{- define "taintkeeper.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- if and $affinity.nodeAffinity .Values.nodeAffinity }}
{{- fail "nodeAffinity and affinity.nodeAffinity are both set; keep one of the two" }}
{{- end }}
{{- $nodes := $affinity.nodeAffinity | default .Values.nodeAffinity | default dict | deepCopy }}

{{- /* Only their taints keep pods off these nodes, and ours tolerate every taint. A user's own requirement wins. */}}
{{- $terms := list }}
{{- range $key, $value := dict "eks.amazonaws.com/compute-type" "fargate" "type" "virtual-kubelet" }}
{{- if not (hasKey ($.Values.nodeSelector | default dict) $key) }}
{{- $terms = append $terms (dict "key" $key "operator" "NotIn" "values" (list $value)) }}
{{- end }}
{{- end }}
{{- if and $terms (not .Values.allowVirtualNodes) (not $nodes.requiredDuringSchedulingIgnoredDuringExecution) }}
{{- $_ := set $nodes "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" (list (dict "matchExpressions" $terms))) }}
{{- end }}
{{- if $nodes }}{{ $_ := set $affinity "nodeAffinity" $nodes }}{{ end }}

{{- /*
Unlike a spread constraint this counts terminating pods, so it also steers a replacement away from the dead or drained
node, whose taints it tolerates.
*/}}
{{- if not (hasKey $affinity "podAntiAffinity") }}
{{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "taintkeeper.selector" . | fromYaml)) }}
{{- $preferred := list (dict "weight" 100 "podAffinityTerm" $term) }}
{{- $_ := set $affinity "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" $preferred) }}
{{- end }}
{{- toYaml $affinity }}
{{- end }}

{{/* As a JSON list. A constraint without a labelSelector would count no pod, so it gets ours. */}}
{{- define "taintkeeper.spread" -}}
{{- $own := dict "matchLabels" (include "taintkeeper.selector" . | fromYaml) }}
{{- $constraints := list }}
{{- range .Values.topologySpreadConstraints }}
{{- $constraints = append $constraints (set (deepCopy .) "labelSelector" (.labelSelector | default $own)) }}
{{- end }}
{{- toJson $constraints }}
{{- end }}

{{/* Takes defaults and a user's fields, and gives both as JSON. A null field takes the default out. */}}
{{- define "taintkeeper.overlay" -}}
{{- $result := first . }}
{{- range $name, $value := last . }}
{{- if kindIs "invalid" $value }}{{ $_ := unset $result $name }}{{ else }}{{ $_ := set $result $name $value }}{{ end }}
{{- end }}
{{- toJson $result }}
{{- end }}
