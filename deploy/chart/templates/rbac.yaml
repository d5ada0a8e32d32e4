{{- if .Values.rbac.create }}
{{- $needs := include "doorbell.needs" . | fromJson }}
{{- range .Values.rbac.extraRules }}
{{- include "doorbell.need" (list $needs .namespaces (printf "%s %s" .apiGroup .resource) .verbs) }}
{{- end }}
{{- $name := printf "%s.%s" (include "doorbell.fullname" .) .Release.Namespace }}
{{- range $namespace, $targets := $needs }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $name "labels" (include "doorbell.labels" $ | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range $target, $verbs := $targets }}
  {{- $parts := splitList " " $target }}
  - apiGroups: [{{ index $parts 0 | quote }}]
    resources: [{{ index $parts 1 | quote }}]
    {{- with slice $parts 2 }}
    resourceNames: {{ toJson . }}
    {{- end }}
    verbs: {{ toJson $verbs }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "doorbell.serviceAccount" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
