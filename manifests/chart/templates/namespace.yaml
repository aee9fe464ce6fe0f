{{- if ne .Release.Namespace (include "tierguard.namespace" .) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "tierguard.namespace" . }}
  labels:
    app.kubernetes.io/name: tierguard
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
  annotations:
    # The Job that clears up after `helm uninstall` runs here.
    helm.sh/resource-policy: keep
{{- end }}
