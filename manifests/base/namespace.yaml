# Written by manifests/render.sh from the chart. Edit the chart, not this file.
---
apiVersion: v1
kind: Namespace
metadata:
  name: tierguard-system
  labels:
    app.kubernetes.io/name: tierguard
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
  annotations:
    # The Job that clears up after `helm uninstall` runs here.
    helm.sh/resource-policy: keep
