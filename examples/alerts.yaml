# Prometheus alert rules for `kernos serve`. Scrape /v1/metrics of each replica, under the job name kernos.
groups:
  - name: kernos
    rules:
      - alert: KernosDown
        expr: up{job="kernos"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: KernosNotReady
        expr: kernos_ready == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot allow calls; see its {{ $labels.part }}"

      - alert: KernosFailingClosed
        expr: sum by (instance, reason) (rate(kernos_refusals_total{reason=~"policy_unavailable|policy_error|policy_stale|store_unavailable"}[5m])) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} refuses calls with {{ $labels.reason }}"

      - alert: KernosBundleAboutToExpire
        expr: kernos_bundle_expiry_timestamp_seconds - time() < 2 * 86400
        labels: {severity: page}
        annotations:
          summary: "Every call will be denied in {{ $value | humanizeDuration }}; publish the bundle again"

      - alert: KernosBundleNotUpdating
        expr: kernos_bundle_update_refused == 1 or kernos_bundle_unreachable == 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} serves its last good bundle; `kernos doctor` says why"

      - alert: KernosSlowDecisions
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(kernos_decision_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "One decision in a hundred takes over 100 ms on {{ $labels.instance }}"

      # Replicas share the store and report the same queue, so this takes the maximum and not the sum.
      - alert: KernosApprovalsPilingUp
        expr: max(kernos_approvals_pending) > 20
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} calls are waiting for a person"

      - alert: KernosBadTokens
        expr: sum(rate(kernos_refusals_total{reason=~"signature_invalid|token_malformed|credential_invalid"}[5m])) > 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Tokens that do not verify keep arriving; see the run kernos:unverified"

      - alert: KernosProtectedTarget
        expr: sum(increase(kernos_refusals_total{reason="protected_target"}[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "An agent asked for a protected file; see Refusals in the console"
