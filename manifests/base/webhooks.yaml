# Written by manifests/render.sh from the chart. Edit the chart, not this file.
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: tierguard
  labels: {app.kubernetes.io/name: tierguard}
  annotations:
    cert-manager.io/inject-ca-from: tierguard-system/tierguard-ca
webhooks:
  # One entry for all pods, since each matchCondition costs a create about 0.1 ms. It can fail open
  # because the validating hook refuses a pod that has missed a change.
  - name: pods.tierguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["cert-manager","kube-system","tierguard-system"]
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      service: {name: tierguard, namespace: "tierguard-system", path: /mutate}
  - name: classes.tierguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 5
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: [scheduling.k8s.io]
        apiVersions: [v1]
        resources: [priorityclasses]
        operations: [CREATE, UPDATE]
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      service: {name: tierguard, namespace: "tierguard-system", path: /mutate}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: tierguard
  labels: {app.kubernetes.io/name: tierguard}
  annotations:
    cert-manager.io/inject-ca-from: tierguard-system/tierguard-ca
webhooks:
  - name: pods.tierguard.dev
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE]}
    matchConditions:
      - name: not-critical
        expression: |-
          !(has(object.spec.priorityClassName) &&
           object.spec.priorityClassName in ['system-cluster-critical', 'system-node-critical'])
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["cert-manager","kube-system","tierguard-system"]
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      service: {name: tierguard, namespace: "tierguard-system", path: /validate}
  - name: critical-pods.tierguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 10
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE]}
    matchConditions:
      - name: critical
        expression: |-
          (has(object.spec.priorityClassName) &&
           object.spec.priorityClassName in ['system-cluster-critical', 'system-node-critical'])
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["cert-manager","kube-system","tierguard-system"]
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      service: {name: tierguard, namespace: "tierguard-system", path: /validate}
  # An update of pods/status can change labels too.
  - name: pod-updates.tierguard.dev
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
    matchConditions:
      - name: gates-or-labels
        expression: |-
          !(has(object.spec.priorityClassName) &&
           object.spec.priorityClassName in ['system-cluster-critical', 'system-node-critical']) &&
          ((has(oldObject.spec.schedulingGates) &&
            (!has(object.spec.schedulingGates) ||
             ({'name': 'tierguard.dev/queue'} in oldObject.spec.schedulingGates &&
              !({'name': 'tierguard.dev/queue'} in object.spec.schedulingGates)))) ||
           (!(has(object.metadata.labels) && has(oldObject.metadata.labels) &&
              object.metadata.labels == oldObject.metadata.labels) &&
            ((has(object.metadata.labels) && object.metadata.labels.exists(key,
               key.startsWith('tierguard.dev/') &&
               !(has(oldObject.metadata.labels) && key in oldObject.metadata.labels &&
                 oldObject.metadata.labels[key] == object.metadata.labels[key]))) ||
             (has(oldObject.metadata.labels) && oldObject.metadata.labels.exists(key,
               key.startsWith('tierguard.dev/') &&
               !(has(object.metadata.labels) && key in object.metadata.labels &&
                 object.metadata.labels[key] == oldObject.metadata.labels[key]))))))
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["cert-manager","kube-system","tierguard-system"]
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      service: {name: tierguard, namespace: "tierguard-system", path: /validate}
  # Setting a deadline moves a pod into ResourceQuota's Terminating scope.
  - name: other-pod-updates.tierguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 10
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
    matchConditions:
      - name: critical-or-new-deadline
        expression: |-
          ((has(oldObject.spec.schedulingGates) &&
            (!has(object.spec.schedulingGates) ||
             ({'name': 'tierguard.dev/queue'} in oldObject.spec.schedulingGates &&
              !({'name': 'tierguard.dev/queue'} in object.spec.schedulingGates)))) ||
           (!(has(object.metadata.labels) && has(oldObject.metadata.labels) &&
              object.metadata.labels == oldObject.metadata.labels) &&
            ((has(object.metadata.labels) && object.metadata.labels.exists(key,
               key.startsWith('tierguard.dev/') &&
               !(has(oldObject.metadata.labels) && key in oldObject.metadata.labels &&
                 oldObject.metadata.labels[key] == object.metadata.labels[key]))) ||
             (has(oldObject.metadata.labels) && oldObject.metadata.labels.exists(key,
               key.startsWith('tierguard.dev/') &&
               !(has(object.metadata.labels) && key in object.metadata.labels &&
                 object.metadata.labels[key] == oldObject.metadata.labels[key]))))))
          ? (has(object.spec.priorityClassName) &&
           object.spec.priorityClassName in ['system-cluster-critical', 'system-node-critical'])
          : (has(object.spec.activeDeadlineSeconds) && !has(oldObject.spec.activeDeadlineSeconds))
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["cert-manager","kube-system","tierguard-system"]
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      service: {name: tierguard, namespace: "tierguard-system", path: /validate}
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
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["cert-manager","kube-system","tierguard-system"]
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      service: {name: tierguard, namespace: "tierguard-system", path: /validate}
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
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      service: {name: tierguard, namespace: "tierguard-system", path: /validate}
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
          request.userInfo.username in ["system:kube-scheduler"] &&
          (request.operation == 'DELETE' ||
           (has(object.status) && has(object.status.conditions) &&
            object.status.conditions.exists(condition,
              has(condition.type) && condition.type == 'DisruptionTarget' &&
              has(condition.reason) && condition.reason == 'PreemptionByScheduler')))
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["cert-manager","kube-system","tierguard-system"]
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      service: {name: tierguard, namespace: "tierguard-system", path: /validate}
  - name: evictions.tierguard.dev
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["cert-manager","kube-system","tierguard-system"]
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      service: {name: tierguard, namespace: "tierguard-system", path: /validate}
