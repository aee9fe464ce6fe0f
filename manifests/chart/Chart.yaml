apiVersion: v2
name: tierguard
description: A Kubernetes admission webhook for priority policies, tier quota and pod queues
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
