#!/bin/sh
# Writes the plain manifests from the chart's templates. Run it after any change to the chart.
set -eu
cd "$(dirname "$0")"

render() {
  text=$("${HELM:-helm}" template tierguard chart --show-only "templates/$(basename "$1")" \
    --set networkPolicy.enabled=true --set systemClasses.enabled=true)
  printf '# Written by manifests/render.sh from the chart. Edit the chart, not this file.\n%s\n' \
    "$text" | grep -v -e '^# Source: ' -e '^$' >"$1"
}

render base/namespace.yaml
render base/rbac.yaml
render base/server.yaml
render base/webhooks.yaml
render optional/network-policy/network-policy.yaml
render optional/system-classes/system-classes.yaml
render ../certs/cert-manager.yaml
