{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tierguard
  namespace: {{ include "tierguard.namespace" . | quote }}
  labels: {{ include "tierguard.labels" . }}
spec:
  podSelector:
    matchLabels: {{- include "tierguard.serverLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # The API server is no pod, so only its addresses can narrow this rule.
    - ports: [{port: webhook}]
      {{- with .Values.networkPolicy.apiServerCIDRs }}
      from:
        {{- range . }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
        # Some providers relay its calls through agents in kube-system.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      {{- end }}
    {{- with .Values.networkPolicy.opsNamespaces }}
    - ports: [{port: ops}]
      from:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
{{- end }}
