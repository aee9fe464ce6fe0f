{{/* Our namespace is exempt from every rule, so it is never "default", where anyone's pods land. */}}
{{- define "tierguard.namespace" -}}
{{ eq .Release.Namespace "default" | ternary "tierguard-system" .Release.Namespace }}
{{- end }}

{{/* The exempt namespaces, joined by commas. */}}
{{- define "tierguard.exempt" -}}
{{ append .Values.exemptNamespaces (include "tierguard.namespace" .) | uniq | sortAlpha | join "," }}
{{- end }}

{{/* A selector of every namespace but those given, joined by commas. */}}
{{- define "tierguard.namespacesBut" -}}
matchExpressions:
  - key: kubernetes.io/metadata.name
    operator: NotIn
    values: {{ splitList "," . | toJson }}
{{- end }}

{{- define "tierguard.labels" -}}
{app.kubernetes.io/name: tierguard}
{{- end }}

{{- define "tierguard.serverLabels" -}}
app.kubernetes.io/name: tierguard
app.kubernetes.io/component: server
{{- end }}

{{/* A mesh's proxy would hide the caller's address, and keep a Job from ending. */}}
{{- define "tierguard.podMetadata" -}}
annotations:
  linkerd.io/inject: disabled
  consul.hashicorp.com/connect-inject: "false"
labels:
  sidecar.istio.io/inject: "false"
  istio.io/dataplane-mode: none
  kuma.io/sidecar-injection: disabled
{{- end }}

{{- define "tierguard.podSettings" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- range $setting := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $.Values $setting }}
{{ $setting }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tierguard.containerSettings" -}}
image: {{ quote .Values.image }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
