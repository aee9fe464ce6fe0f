apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tierguard
spec:
  groups:
    - name: tierguard
      rules:
        - alert: TierguardDown
          expr: absent(tierguard_ready{job="tierguard"} == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No Tierguard replica is ready, so tenants' pods are refused or go unchecked.
            runbook: >-
              Read `kubectl -n tierguard-system describe pods` and the pods' logs. A pod that waits
              for its volume lacks the Secret tierguard-tls. To let pods in meanwhile, run
              `tierguard off`.
        - alert: TierguardOneReplica
          expr: sum(tierguard_ready) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Only one Tierguard replica is ready.
            runbook: >-
              Describe the other pod. Replicas spread over nodes, so it may lack a second node with
              room. If it is killed for memory, raise the limit.
        - alert: TierguardNoLeader
          expr: sum(tierguard_leader) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: No replica leads, so queued pods wait and status is stale.
            runbook: >-
              Look for "not leading" in the logs, and check that the ServiceAccount can still
              update the Lease tierguard-leader.
        - alert: TierguardSlow
          expr: >-
            histogram_quantile(0.99,
            sum by (le) (rate(tierguard_review_duration_seconds_bucket[5m]))) > 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Over 1% of reviews take more than a second.
            runbook: >-
              If tierguard_ledger_waiting is above zero, reviews wait for the API server: check its
              latency. If a replica uses a whole core, add replicas.
        - alert: TierguardFailedReviews
          expr: sum by (cause) (increase(tierguard_failed_reviews_total[10m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "Reviews could not be decided: {{ $labels.cause }}."
            runbook: >-
              The audit log names the sender, in findings whose source is Tierguard. The cause
              `internal` is a bug, and its traceback is in the replica's log.
        - alert: TierguardWatchStale
          expr: tierguard_watch_age_seconds > 120
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "A replica's watch of {{ $labels.kind }} is silent, so it decides on old data."
            runbook: >-
              The log's lines that start "watching" give the cause. A 403 means that the roles
              have drifted: apply the install again.
        - alert: TierguardLedgerFailing
          expr: increase(tierguard_ledger_writes_total{result="failed"}[5m]) > 0
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: A replica cannot write the ledger, so it refuses pods under an enforced quota.
            runbook: >-
              The log gives the API server's answer. Check that no policy or quota blocks the
              ConfigMap tierguard-ledger. Do not delete it: that stops grants for about a minute.
        - alert: TierguardCertificateExpiring
          expr: tierguard_certificate_expiry_timestamp_seconds - time() < 14 * 86400
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: The serving certificate has under 14 days left. After that every call fails.
            runbook: >-
              Read `kubectl -n tierguard-system describe certificate tierguard-tls`. Without
              cert-manager, run `tierguard certs | kubectl apply --server-side -f -`.
        - alert: TierguardCertificateStale
          expr: tierguard_certificate_stale == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The mounted certificate is unusable, and a restarted replica would not start.
            runbook: >-
              The status page says what is wrong with it. Repair the Secret tierguard-tls, and
              restart no replica until then.
        - alert: TierguardAuditLoss
          expr: >-
            increase(tierguard_audit_dropped_total[10m]) > 0
            or increase(tierguard_audit_write_errors_total[10m]) > 0
          labels: {severity: warning}
          annotations:
            summary: Audit records are being dropped, or cannot be written.
            runbook: >-
              Check the node's disk and its log collector. Admission goes on, and a line with
              `dropped` marks each gap.
        - alert: TierguardCallerRefused
          expr: increase(tierguard_refused_connections_total[10m]) > 0
          labels: {severity: warning}
          annotations:
            summary: A tenant's pod connected to the webhook port.
            runbook: >-
              The log names the pod. If it relays the API server's calls, add its range to
              trustedCallers at once. Otherwise ask its owner.
        - alert: TierguardRuleNotInForce
          expr: max by (source) (tierguard_rule_faults) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Part of {{ $labels.source }} is skipped."
            runbook: >-
              The object's Ready condition names the field. Create the missing PriorityClass, or
              correct the object.
        - alert: TierguardTierOverLimit
          expr: >-
            max by (quota, tier, resource)
            (tierguard_tier_peak{mode="Enforce"} / tierguard_tier_hard) > 1
          for: 30m
          labels: {severity: info}
          annotations:
            summary: >-
              Tier {{ $labels.tier }} of {{ $labels.quota }} is over its {{ $labels.resource }}.
            runbook: >-
              Lost nodes, a lowered limit or pods that the tier may not refuse put it over. It
              cannot grow and nothing is evicted: raise the limit, or wait for pods to finish.
