{{- /*
Removes our budgets and scheduling gates. It runs after the release's resources are gone, not
before, so that a Job which cannot run never keeps the registration in place.
*/}}
{{- define "tierguard.afterUninstall" -}}
name: tierguard-off
labels: {{ include "tierguard.labels" . }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
{{- $namespace := include "tierguard.namespace" . | quote }}
{{- $hook := include "tierguard.afterUninstall" . | nindent 2 -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ $namespace }}
  {{- $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- $hook }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [tierguard]
    verbs: [get, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tierguard-off}
subjects:
  - {kind: ServiceAccount, name: tierguard-off, namespace: {{ $namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ $namespace }}
  {{- $hook }}
    helm.sh/hook-weight: "1"
spec:
  # Inside the five minutes that Helm waits.
  activeDeadlineSeconds: 240
  backoffLimit: 2
  template:
    metadata: {{- include "tierguard.podMetadata" . | nindent 6 }}
    spec:
      serviceAccountName: tierguard-off
      restartPolicy: Never
      {{- include "tierguard.podSettings" . | nindent 6 }}
      containers:
        - name: tierguard
          args: ["off"]
          {{- include "tierguard.containerSettings" . | nindent 10 }}
