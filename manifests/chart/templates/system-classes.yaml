{{- if .Values.systemClasses.enabled }}
{{- $allowed := prepend .Values.systemClasses.namespaces (include "tierguard.exempt" .) | join "," -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tierguard-system-classes
  labels: {{ include "tierguard.labels" . }}
spec:
  matchConstraints:
    namespaceSelector: {{- include "tierguard.namespacesBut" $allowed | nindent 6 }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  validations:
    # A kubelet creates only mirror pods, which run whether they are admitted or not.
    - expression: |-
        !{{ include "tierguard.critical" . | indent 8 | trim }} ||
        (has(request.userInfo.groups) && 'system:nodes' in request.userInfo.groups)
      reason: Forbidden
      message: >-
        system-cluster-critical and system-node-critical are kept for the cluster's own
        namespaces; use another PriorityClass
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tierguard-system-classes
  labels: {{ include "tierguard.labels" . }}
spec:
  policyName: tierguard-system-classes
  validationActions: {{ get (dict "Enforce" "[Deny]" "Warn" "[Warn, Audit]" "Audit" "[Audit]") .Values.maxMode }}
{{- end }}
