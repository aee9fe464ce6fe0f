# Apply this before the off switch where Argo CD, Flux or the like would put the registration back.
# The API server then refuses to create either webhook configuration, until this is deleted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tierguard-stay-off
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        resourceNames: [tierguard]
        operations: [CREATE]
  validations:
    - expression: "false"
      reason: Forbidden
      message: >-
        Tierguard is switched off; to let it back, delete the ValidatingAdmissionPolicy and the
        ValidatingAdmissionPolicyBinding named tierguard-stay-off
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tierguard-stay-off
spec:
  policyName: tierguard-stay-off
  validationActions: [Deny]
