# Written by manifests/render.sh from the chart. Edit the chart, not this file.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tierguard-system-classes
  labels: {app.kubernetes.io/name: tierguard}
spec:
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["cert-manager","kube-system","tierguard-system"]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  validations:
    # A kubelet creates only mirror pods, which run whether they are admitted or not.
    - expression: |-
        !(has(object.spec.priorityClassName) &&
         object.spec.priorityClassName in ['system-cluster-critical', 'system-node-critical']) ||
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
  labels: {app.kubernetes.io/name: tierguard}
spec:
  policyName: tierguard-system-classes
  validationActions: [Deny]
