# For the Prometheus Operator, and a Grafana that loads dashboards from labelled ConfigMaps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tierguard-system
labels:
  - pairs: {app.kubernetes.io/name: tierguard}
resources:
  - service-monitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: tierguard-dashboard
    files: [tierguard.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
