# Prometheus alerting rules for numapin's metrics.
groups:
  - name: numapin
    rules:
      - alert: NumapinWorkloadDegraded
        expr: numapin_workload_degraded == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.workload }} has lost part of its grant; see numapin status"}
      - alert: NumapinCheckFailed
        expr: numapin_check{verdict="failed"} == 1
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.workload }} fails the {{ $labels.check }} check; see numapin verify"}
      - alert: NumapinProbesBlind
        expr: numapin_probes_ok == 0 or numapin_probe_dropped_events > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The probes are down or dropping events; see numapin doctor"}
      - alert: NumapinRepeatedDrift
        expr: increase(numapin_drift_repairs_total[15m]) > 5
        labels: {severity: warning}
        annotations: {summary: "Something keeps rewriting a placed cgroup; see the journal"}
      - alert: NumapinClaimsFailing
        expr: increase(numapin_admission_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A workload was not placed ({{ $labels.cause }})"}
      - alert: NumapinAgentStuck
        expr: numapin_reconcile_ok == 0 or numapin_config_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The agent cannot reconcile, or its config is invalid; see the journal"}
      - alert: NumapinKubernetesLinkDown
        expr: numapin_link_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.link }} link is down, so pods may start unplaced; see the journal"}
