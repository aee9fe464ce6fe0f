# The base, refusing nothing and changing no pod, whether the server is up or down.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - target: {kind: Deployment, name: tierguard}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/args/1, value: --max-mode=Enforce}
      - {op: replace, path: /spec/template/spec/containers/0/args/1, value: --max-mode=Audit}
  - patch: |
      apiVersion: admissionregistration.k8s.io/v1
      kind: MutatingWebhookConfiguration
      metadata: {name: tierguard}
      webhooks:
        - {name: pods.tierguard.dev, failurePolicy: Ignore}
  - patch: |
      apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingWebhookConfiguration
      metadata: {name: tierguard}
      webhooks:
        - {name: pods.tierguard.dev, failurePolicy: Ignore}
        - {name: critical-pods.tierguard.dev, failurePolicy: Ignore}
        - {name: pod-updates.tierguard.dev, failurePolicy: Ignore}
