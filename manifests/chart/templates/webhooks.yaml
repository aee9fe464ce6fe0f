{{- define "tierguard.registration" -}}
name: tierguard
labels: {{ include "tierguard.labels" . }}
{{- if not .Values.caBundle }}
annotations:
  cert-manager.io/inject-ca-from: {{ include "tierguard.namespace" . }}/tierguard-ca
{{- end }}
{{- end }}

{{- define "tierguard.call" -}}
{{- $root := first . -}}
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
clientConfig:
  service: {name: tierguard, namespace: {{ include "tierguard.namespace" $root | quote }}, path: {{ last . }}}
  {{- with $root.Values.caBundle }}
  caBundle: {{ b64enc . }}
  {{- end }}
{{- end }}

{{- $mutate := include "tierguard.call" (list . "/mutate") | nindent 4 }}
{{- $validate := include "tierguard.call" (list . "/validate") | nindent 4 }}
{{- $tenants := include "tierguard.namespacesBut" (include "tierguard.exempt" .) | nindent 6 }}
{{- $failurePolicy := eq .Values.maxMode "Enforce" | ternary .Values.failurePolicy "Ignore" }}
{{- $critical := include "tierguard.critical" . | indent 10 | trim }}
{{- $guardedUpdate := include "tierguard.guardedUpdate" . | indent 10 | trim -}}

apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "tierguard.registration" . | nindent 2 }}
webhooks:
  # One entry for all pods, since each matchCondition costs a create about 0.1 ms. It can fail open
  # because the validating hook refuses a pod that has missed a change.
  - name: pods.tierguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector: {{- $tenants }}
    {{- $mutate }}
  - name: classes.tierguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 5
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: [scheduling.k8s.io]
        apiVersions: [v1]
        resources: [priorityclasses]
        operations: [CREATE, UPDATE]
    {{- $mutate }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "tierguard.registration" . | nindent 2 }}
webhooks:
  - name: pods.tierguard.dev
    failurePolicy: {{ $failurePolicy }}
    timeoutSeconds: 10
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE]}
    matchConditions:
      - name: not-critical
        expression: |-
          !{{ $critical }}
    namespaceSelector: {{- $tenants }}
    {{- $validate }}
  - name: critical-pods.tierguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 10
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE]}
    matchConditions:
      - name: critical
        expression: |-
          {{ $critical }}
    namespaceSelector: {{- $tenants }}
    {{- $validate }}
  # An update of pods/status can change labels too.
  - name: pod-updates.tierguard.dev
    failurePolicy: {{ $failurePolicy }}
    timeoutSeconds: 10
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
    matchConditions:
      - name: gates-or-labels
        expression: |-
          !{{ $critical }} &&
          {{ $guardedUpdate }}
    namespaceSelector: {{- $tenants }}
    {{- $validate }}
  # Setting a deadline moves a pod into ResourceQuota's Terminating scope.
  - name: other-pod-updates.tierguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 10
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
    matchConditions:
      - name: critical-or-new-deadline
        expression: |-
          {{ $guardedUpdate }}
          ? {{ $critical }}
          : (has(object.spec.activeDeadlineSeconds) && !has(oldObject.spec.activeDeadlineSeconds))
    namespaceSelector: {{- $tenants }}
    {{- $validate }}
  - name: workloads.tierguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, statefulsets, daemonsets]
        operations: [CREATE, UPDATE]
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [jobs, cronjobs]
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: new-spec
        expression: request.operation == 'CREATE' || object.spec != oldObject.spec
    namespaceSelector: {{- $tenants }}
    {{- $validate }}
  - name: rules.tierguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - apiGroups: [scheduling.k8s.io]
        apiVersions: [v1]
        resources: [priorityclasses]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [tierguard.dev]
        apiVersions: [v1alpha1]
        resources: [prioritypolicies, priorityquotas, podqueues]
        operations: [CREATE, UPDATE, DELETE]
    {{- $validate }}
  - name: preemptions.tierguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
    matchConditions:
      - name: scheduler-preempts
        expression: |-
          has(request.userInfo.username) &&
          request.userInfo.username in {{ toJson .Values.schedulerUsers }} &&
          (request.operation == 'DELETE' ||
           (has(object.status) && has(object.status.conditions) &&
            object.status.conditions.exists(condition,
              has(condition.type) && condition.type == 'DisruptionTarget' &&
              has(condition.reason) && condition.reason == 'PreemptionByScheduler')))
    namespaceSelector: {{- $tenants }}
    {{- $validate }}
  - name: evictions.tierguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
    namespaceSelector: {{- $tenants }}
    {{- $validate }}
