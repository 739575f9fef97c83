# For `promtool test rules`. Each test is named after its alert, and has one sample a minute.
#
# The leader is pod a until minute 20. After three minutes without one, it is pod b.
rule_files: [../../../charts/haulout/monitoring/alerts.yaml]
tests:
  - name: HauloutNoLeader
    interval: 1m
    input_series:
      # A standby, a handover, a leader that is cut off, one that crashes every fifth minute, and then no pods at all.
      - {series: 'haulout_active{pod="a"}', values: 1x19 stale}
      - {series: 'haulout_active{pod="b"}', values: 0x22 1x16 0x9 1 0x3 1 0x3 1 0x3 1x14 stale}
    promql_expr_test:
      - {eval_time: 43m, expr: 'max_over_time(ALERTS{alertname="HauloutNoLeader", alertstate="firing"}[1h])'}
      - eval_time: 64m
        expr: min_over_time((max(ALERTS{alertname="HauloutNoLeader", alertstate="firing"}) or vector(0))[16m:1m])
        exp_samples: &once [{labels: '{}', value: 1}]
      - {eval_time: 70m, expr: &leader 'count(ALERTS{alertname="HauloutNoLeader", alertstate="firing"})'}
      - {eval_time: 90m, expr: *leader, exp_samples: *once}

  - name: no series means no leader, and nothing else
    interval: 1m
    promql_expr_test:
      - eval_time: 20m
        expr: max by (alertname) (max_over_time(ALERTS[20m]))
        exp_samples: [{labels: '{alertname="HauloutNoLeader"}', value: 1}]

  - name: HauloutWritesFailing
    interval: 1m
    input_series:
      - {series: 'haulout_api_writes_total{action="create a work pod", result="error"}', values: 1+2x40 81x20}
      - {series: 'haulout_api_writes_total{action="patch the node", result="error"}', values: 1+2x60}
      - {series: 'haulout_api_writes_total{action="patch the node", result="ok"}', values: 1+2x60}
      - {series: 'haulout_api_writes_total{action="evict a pod", result="error"}', values: 1+9x60}
    promql_expr_test:
      - {eval_time: 15m, expr: &writes 'count by (action) (ALERTS{alertname="HauloutWritesFailing", alertstate="firing"})'}
      - {eval_time: 25m, expr: *writes, exp_samples: [{labels: '{action="create a work pod"}', value: 1}]}
      - {eval_time: 50m, expr: *writes}

  - name: HauloutPolicyRefused
    interval: 1m
    input_series:
      - {series: 'haulout_policy_condition{pod="a", policy="typo", condition="Accepted"}', values: 0x19 stale}
      - {series: 'haulout_policy_condition{pod="b", policy="typo", condition="Accepted"}', values: _x23 0x10 1x20}
      - {series: 'haulout_policy_condition{pod="a", policy="mended", condition="Accepted"}', values: 0x9 1x9 stale}
      - {series: 'haulout_policy_condition{pod="a", policy="mended", condition="RivalRunning"}', values: 0x60}
    promql_expr_test:
      - {eval_time: 22m, expr: &policy 'count by (policy) (ALERTS{alertname="HauloutPolicyRefused", alertstate="firing"})',
         exp_samples: [{labels: '{policy="typo"}', value: 1}]}
      - {eval_time: 45m, expr: *policy}

  - name: HauloutNotificationsFailing
    interval: 1m
    input_series:
      - {series: 'haulout_policy_condition{pod="a", policy="revoked", condition="NotificationsFailing"}', values: 1x30 0x20}
      - {series: 'haulout_policy_condition{pod="a", policy="blip", condition="NotificationsFailing"}', values: 1x5 0x45}
    promql_expr_test:
      - {eval_time: 22m, expr: &told 'count by (policy) (ALERTS{alertname="HauloutNotificationsFailing", alertstate="firing"})',
         exp_samples: [{labels: '{policy="revoked"}', value: 1}]}
      - {eval_time: 45m, expr: *told}

  - name: HauloutStandingBack
    interval: 1m
    input_series:
      - {series: 'haulout_rival_running{pod="a", rival="NVSentinel"}', values: 1x30 0x20}
      - {series: 'haulout_rival_running{pod="a", rival="NodeWright"}', values: 1x3 0x47}
    promql_expr_test:
      - {eval_time: 20m, expr: &rival 'count by (rival) (ALERTS{alertname="HauloutStandingBack", alertstate="firing"})',
         exp_samples: [{labels: '{rival="NVSentinel"}', value: 1}]}
      - {eval_time: 45m, expr: *rival}

  - name: HauloutBreakerTripped
    interval: 1m
    input_series:
      - {series: 'fault_quarantine_breaker_state{pod="a", policy="h100", state="TRIPPED"}', values: 0x9 1x9 stale}
      - {series: 'fault_quarantine_breaker_state{pod="b", policy="h100", state="TRIPPED"}', values: _x23 1x10 0x20}
      - {series: 'fault_quarantine_breaker_state{pod="a", policy="cpu", state="CLOSED"}', values: 1x60}
    promql_expr_test:
      - {eval_time: 9m, expr: &breaker 'count by (policy) (ALERTS{alertname="HauloutBreakerTripped", alertstate="firing"})'}
      - {eval_time: 10m, expr: *breaker, exp_samples: &h100 [{labels: '{policy="h100"}', value: 1}]}
      - {eval_time: 22m, expr: *breaker, exp_samples: *h100}
      - {eval_time: 24m, expr: *breaker, exp_samples: *h100}
      - {eval_time: 40m, expr: *breaker}

  - name: HauloutRepairsWaiting
    interval: 1m
    input_series:
      - {series: 'fault_quarantine_event_backlog_count{pod="a", policy="h100"}', values: 2x19 stale}
      - {series: 'fault_quarantine_event_backlog_count{pod="b", policy="h100"}', values: _x23 1x20 0x20}
      - {series: 'fault_quarantine_event_backlog_count{pod="b", policy="brief"}', values: 3x25 0x40}
    promql_expr_test:
      - {eval_time: 30m, expr: &waiting 'count by (policy) (ALERTS{alertname="HauloutRepairsWaiting", alertstate="firing"})'}
      - {eval_time: 36m, expr: *waiting, exp_samples: *h100}
      - {eval_time: 55m, expr: *waiting}

  - name: HauloutFaultyNodeInService
    interval: 1m
    input_series:
      - series: 'haulout_node_fault_in_service{pod="a", node="gpu-1", policy="h100", check="Xid", reason="dismissed"}'
        values: 1x19 stale
      - series: 'haulout_node_fault_in_service{pod="b", node="gpu-1", policy="h100", check="Xid", reason="dismissed"}'
        values: _x23 1x10 stale
      - {series: 'haulout_node_fault_in_service{pod="a", node="brief", check="Xid", reason="budget"}', values: 1x2 stale}
    promql_expr_test:
      - eval_time: 11m
        expr: &faulty count by (node, policy, check, reason) (ALERTS{alertname="HauloutFaultyNodeInService", alertstate="firing"})
        exp_samples: &dismissed [{labels: '{node="gpu-1", policy="h100", check="Xid", reason="dismissed"}', value: 1}]
      - {eval_time: 22m, expr: *faulty, exp_samples: *dismissed}
      - {eval_time: 24m, expr: *faulty, exp_samples: *dismissed}
      - {eval_time: 40m, expr: *faulty}

  - name: HauloutNodeNeedsPerson
    interval: 1m
    input_series:
      - series: 'haulout_node_state{pod="a", node="gpu-1", policy="h100", state="stuck", cause="fault", claim="incident/i", check="Xid"}'
        values: 1x19 stale
      - series: 'haulout_node_state{pod="b", node="gpu-1", policy="h100", state="stuck", cause="fault", claim="incident/i", check="Xid"}'
        values: _x23 1x10 stale
      - {series: 'haulout_node_state{node="updated", state="stuck", cause="rollout", claim="rollout/driver"}', values: 1x30 stale}
      - {series: 'haulout_node_state{node="frozen", state="stuck"}', values: 1x30 stale}
      - {series: 'haulout_node_state{node="blocked", state="stuck", claim="rollout/typo"}', values: 1x60}
      - {series: 'haulout_node_state{node="brief", state="stuck", cause="fault"}', values: 1x2 stale}
      - {series: 'haulout_node_state{node="draining", state="draining", cause="fault"}', values: 1x60}
    promql_expr_test:
      - eval_time: 11m
        expr: &person count by (node, policy, cause, claim, check) (ALERTS{alertname="HauloutNodeNeedsPerson", alertstate="firing"})
        exp_samples: &stuck
          - &incident {labels: '{node="gpu-1", policy="h100", cause="fault", claim="incident/i", check="Xid"}', value: 1}
          - {labels: '{node="updated", cause="rollout", claim="rollout/driver"}', value: 1}
          - {labels: '{node="frozen"}', value: 1}
      - {eval_time: 22m, expr: *person, exp_samples: *stuck}
      - {eval_time: 24m, expr: *person, exp_samples: *stuck}
      - {eval_time: 40m, expr: *person}
    alert_rule_test:
      - eval_time: 37m
        alertname: HauloutNodeNeedsPerson
        exp_alerts:
          - exp_labels: {severity: warning, node: gpu-1, policy: h100, cause: fault, claim: incident/i, check: Xid}
            exp_annotations:
              summary: Haulout can do no more for a node.
              description: gpu-1 needs a person for incident/i. Run `haulout why gpu-1`.
              runbook_url: docs/runbook.md#hauloutnodeneedsperson

  - name: HauloutRepairUnconfirmed
    interval: 1m
    input_series:
      - {series: 'haulout_incident_phase{pod="a", node="gpu-1", phase="AwaitingRecovery"}', values: 1x19 stale}
      - {series: 'haulout_incident_phase{pod="b", node="gpu-1", phase="AwaitingRecovery"}', values: _x23 1x60}
      - {series: 'haulout_incident_phase{pod="a", node="slow", phase="AwaitingRecovery"}', values: 1x45 stale}
      - series: 'haulout_node_state{node="gpu-1", policy="h100", state="repairing", cause="fault", claim="incident/i", check="Xid"}'
        values: 1x80
      - {series: 'haulout_node_state{node="slow", state="repairing", cause="fault"}', values: 1x80}
    promql_expr_test:
      - eval_time: 55m
        expr: &silent count by (node, policy, cause, claim, check) (ALERTS{alertname="HauloutRepairUnconfirmed", alertstate="firing"})
      - {eval_time: 61m, expr: *silent, exp_samples: [*incident]}

  - name: HauloutNodeOutTooLong
    interval: 1m
    input_series:
      # The test's clock begins at 0, so -84600 is 23 and a half hours ago.
      - {series: 'haulout_node_out_since_seconds{pod="a", node="gpu-1", kind="rollout"}', values: -84600x19 stale}
      - {series: 'haulout_node_out_since_seconds{pod="b", node="gpu-1", kind="rollout"}', values: _x23 -84600x40}
      - {series: 'haulout_node_out_since_seconds{node="held", kind="incident"}', values: -99000x60}
      - {series: 'haulout_node_out_since_seconds{node="held", kind="nodehold"}', values: 0x60}
      - {series: 'haulout_node_out_since_seconds{node="alerted", kind="incident"}', values: -99000x60}
      - {series: 'haulout_node_state{node="alerted", state="stuck"}', values: 1x60}
      - {series: 'haulout_node_state{node="held", state="held"}', values: 1x60}
      - {series: 'haulout_node_state{node="recent", state="draining"}', values: 1x60}
      - {series: 'haulout_node_state{node="gpu-1", policy="h100", state="draining", cause="rollout"}', values: 1x39 stale}
      - {series: 'haulout_node_state{node="gpu-1", policy="h100", state="held", cause="rollout"}', values: _x40 1x20}
      - {series: 'haulout_node_out_since_seconds{node="recent", kind="incident"}', values: 0x60}
    promql_expr_test:
      - {eval_time: 30m, expr: &out 'count by (node, policy, cause) (ALERTS{alertname="HauloutNodeOutTooLong", alertstate="firing"})'}
      - {eval_time: 45m, expr: *out, exp_samples: [{labels: '{node="gpu-1", policy="h100", cause="rollout"}', value: 1}]}

  - name: HauloutRolloutStopped
    interval: 1m
    input_series:
      - {series: 'nodewright_rollout_stopped{nodewright_name="driver", compartment_name="a"}', values: 0x9 1x9 0x20}
      - {series: 'nodewright_rollout_stopped{nodewright_name="driver", compartment_name="b"}', values: 0x40}
      - {series: 'nodewright_status{nodewright_name="driver", status="paused"}', values: 0x40}
      - {series: 'nodewright_rollout_stopped{nodewright_name="paused", compartment_name="a"}', values: 1x40}
      - {series: 'nodewright_status{nodewright_name="paused", status="paused"}', values: 1x40}
    promql_expr_test:
      - eval_time: 9m
        expr: &stopped count by (nodewright_name) (ALERTS{alertname="HauloutRolloutStopped", alertstate="firing"})
      - {eval_time: 11m, expr: *stopped, exp_samples: &driver [{labels: '{nodewright_name="driver"}', value: 1}]}
      - {eval_time: 30m, expr: *stopped}

  - name: HauloutRolloutFailing
    interval: 1m
    input_series:
      - {series: 'nodewright_node_status_count{pod="a", nodewright_name="driver", status="erroring"}', values: 1x19 stale}
      - {series: 'nodewright_node_status_count{pod="b", nodewright_name="driver", status="erroring"}', values: _x23 2x9 0x20}
      - {series: 'nodewright_node_status_count{nodewright_name="brief", status="erroring"}', values: 1x5 0x50}
      - {series: 'nodewright_node_status_count{nodewright_name="stopped", status="erroring"}', values: 3x50}
      - {series: 'nodewright_rollout_stopped{nodewright_name="stopped"}', values: 1x50}
      - {series: 'nodewright_node_status_count{nodewright_name="disabled", status="erroring"}', values: 3x50}
      - {series: 'nodewright_status{nodewright_name="disabled", status="disabled"}', values: 1x50}
    promql_expr_test:
      - eval_time: 10m
        expr: &failing count by (nodewright_name) (ALERTS{alertname="HauloutRolloutFailing", alertstate="firing"})
      - {eval_time: 22m, expr: *failing, exp_samples: *driver}
      - {eval_time: 45m, expr: *failing}

  - name: HauloutRolloutBlocked
    interval: 1m
    input_series:
      - {series: 'nodewright_status{pod="a", nodewright_name="driver", status="blocked"}', values: 1x19 stale}
      - {series: 'nodewright_status{pod="b", nodewright_name="driver", status="blocked"}', values: _x23 1x60}
      - {series: 'nodewright_status{nodewright_name="mended", status="blocked"}', values: 1x40 0x40}
      - {series: 'nodewright_status{nodewright_name="stopped", status="blocked"}', values: 1x80}
      - {series: 'nodewright_rollout_stopped{nodewright_name="stopped"}', values: 1x80}
    promql_expr_test:
      - eval_time: 55m
        expr: &blocked count by (nodewright_name) (ALERTS{alertname="HauloutRolloutBlocked", alertstate="firing"})
      - {eval_time: 61m, expr: *blocked, exp_samples: *driver}

  - name: HauloutRolloutStalled
    interval: 1m
    input_series:
      - {series: 'nodewright_status{pod="a", nodewright_name="driver", status="in_progress"}', values: 1x19 stale}
      - {series: 'nodewright_status{pod="b", nodewright_name="driver", status="in_progress"}', values: _x23 1x400}
      - {series: 'nodewright_node_status_count{pod="a", nodewright_name="driver", status="complete"}', values: 7x19 stale}
      - {series: 'nodewright_node_status_count{pod="b", nodewright_name="driver", status="complete"}', values: _x23 7x350 8x50}
      - {series: 'nodewright_node_awaiting_budget_count{nodewright_name="starved"}', values: 4x420}
      - {series: 'nodewright_node_status_count{nodewright_name="starved", status="complete"}', values: 0x420}
      - {series: 'nodewright_status{nodewright_name="slow", status="in_progress"}', values: 1x420}
      - {series: 'nodewright_node_status_count{nodewright_name="slow", status="complete"}', values: 1x200 2x220}
      - {series: 'nodewright_status{nodewright_name="windowed", status="waiting"}', values: 1x420}
      - {series: 'nodewright_node_awaiting_budget_count{nodewright_name="windowed"}', values: 0x420}
      - {series: 'nodewright_node_status_count{nodewright_name="windowed", status="complete"}', values: 0x420}
    promql_expr_test:
      - eval_time: 350m
        expr: &stalled count by (nodewright_name) (ALERTS{alertname="HauloutRolloutStalled", alertstate="firing"})
      - eval_time: 365m
        expr: *stalled
        exp_samples: [{labels: '{nodewright_name="driver"}', value: 1}, &starved {labels: '{nodewright_name="starved"}', value: 1}]
      - {eval_time: 400m, expr: *stalled, exp_samples: [*starved]}

  - name: HauloutAgentDown
    interval: 1m
    input_series:
      # It answers now and then, between crashes.
      - {series: 'up{job="haulout-agent", node="gpu-1"}', values: 0x9 1 0x9 1 0x9 1 0x9 1x30}
      - {series: 'haulout_agent_policy{node="gpu-1", policy="h100"}', values: 1 stale}
      - {series: 'up{job="haulout-agent", node="rebooted"}', values: 1x4 0x19 1x50}
      - {series: 'up{job="haulout-agent", node="cordoned"}', values: 0x70}
      - {series: 'haulout_node_out_since_seconds{node="cordoned", kind="incident"}', values: 0x70}
      - {series: 'up{job="node-exporter", node="other"}', values: 0x70}
    promql_expr_test:
      - {eval_time: 28m, expr: &down 'count by (node, policy) (ALERTS{alertname="HauloutAgentDown", alertstate="firing"})',
         exp_samples: &gpu1 [{labels: '{node="gpu-1", policy="h100"}', value: 1}]}
      - {eval_time: 32m, expr: *down, exp_samples: *gpu1}
      - {eval_time: 36m, expr: *down, exp_samples: *gpu1}
      - {eval_time: 55m, expr: *down}

  - name: HauloutAgentCannotPublish
    interval: 1m
    input_series:
      - {series: 'haulout_agent_node_health_current{node="gpu-1"}', values: 1x4 0x24 1x10}
      - {series: 'haulout_agent_node_health_writes_total{node="gpu-1"}', values: 3x29 4x10}
      - &pool {series: 'haulout_agent_policy{node="gpu-1", policy="h100"}', values: 1x70}
      # In a storm of events it is always a moment behind.
      - {series: 'haulout_agent_node_health_current{node="storm"}', values: 0x40}
      - {series: 'haulout_agent_node_health_writes_total{node="storm"}', values: 0+60x40}
    promql_expr_test:
      - {eval_time: 15m, expr: &unsent 'count by (node, policy) (ALERTS{alertname="HauloutAgentCannotPublish", alertstate="firing"})'}
      - {eval_time: 25m, expr: *unsent, exp_samples: *gpu1}
      - {eval_time: 32m, expr: *unsent}

  - name: HauloutEventsRefused
    interval: 1m
    input_series:
      - {series: 'haulout_agent_batches_refused_total{node="gpu-1"}', values: 0+1x40 40x30}
      - {series: 'haulout_agent_batches_refused_total{node="once"}', values: 0 5x70}
      - *pool
    promql_expr_test:
      - {eval_time: 35m, expr: &refused 'count by (node, policy) (ALERTS{alertname="HauloutEventsRefused", alertstate="firing"})',
         exp_samples: *gpu1}
      - {eval_time: 60m, expr: *refused}

  - name: HauloutMonitorBlind
    interval: 1m
    input_series:
      # The agent's pod is replaced.
      - {series: 'haulout_agent_monitor_state{pod="x", node="gpu-1", monitor="gpu", state="Blind"}', values: 1x19 stale}
      - {series: 'haulout_agent_monitor_state{pod="y", node="gpu-1", monitor="gpu", state="Blind"}', values: _x23 1x19 0x20}
      - *pool
      - {series: 'haulout_agent_monitor_state{node="cpu", monitor="gpu", state="Absent"}', values: 1x60}
      - {series: 'haulout_agent_monitor_state{node="updating", monitor="gpu", state="Blind"}', values: 1x60}
      - {series: 'haulout_node_out_since_seconds{node="updating", kind="rollout"}', values: 0x60}
    promql_expr_test:
      - {eval_time: 30m, expr: &blind 'count by (node, policy) (ALERTS{alertname="HauloutMonitorBlind", alertstate="firing"})'}
      - {eval_time: 36m, expr: *blind, exp_samples: *gpu1}
      - {eval_time: 55m, expr: *blind}

  - name: a node with no policy alerts too
    interval: 1m
    input_series:
      - {series: 'up{job="haulout-agent", node="alone"}', values: 0x40}
      - {series: 'haulout_agent_node_health_current{node="alone"}', values: 0x40}
      - {series: 'haulout_agent_batches_refused_total{node="alone"}', values: 0+1x40}
      - {series: 'haulout_agent_monitor_state{node="alone", monitor="gpu", state="Blind"}', values: 1x40}
    promql_expr_test:
      - {eval_time: 38m, expr: 'count(ALERTS{node="alone", alertstate="firing"})', exp_samples: [{labels: '{}', value: 4}]}

  - name: HauloutClusterMonitorBlind
    interval: 1m
    input_series:
      - {series: 'haulout_monitor_state{pod="a", policy="h100", monitor="slurm", state="Blind"}', values: 1x19 stale}
      - {series: 'haulout_monitor_state{pod="b", policy="h100", monitor="slurm", state="Blind"}', values: _x23 1x19 0x20}
      - {series: 'haulout_monitor_state{policy="cpu", monitor="slurm", state="Watching"}', values: 1x60}
    promql_expr_test:
      - eval_time: 30m
        expr: &unseeing count by (policy) (ALERTS{alertname="HauloutClusterMonitorBlind", alertstate="firing"})
      - {eval_time: 36m, expr: *unseeing, exp_samples: *h100}
      - {eval_time: 55m, expr: *unseeing}

  - name: HauloutExportFailing
    interval: 1m
    input_series:
      - {series: 'health_events_exporter_publish_errors_total{pod="a", sink="postgres"}', values: 0+1x19 stale}
      - {series: 'health_events_exporter_publish_errors_total{pod="b", sink="postgres"}', values: 0x22 1+1x20 21x20}
      - {series: 'health_events_exporter_events_published_total{pod="b", sink="postgres", status="success"}', values: 0x44 9x20}
      - {series: 'health_events_exporter_publish_errors_total{sink="grpc"}', values: 0+1x60}
      - {series: 'health_events_exporter_events_published_total{sink="grpc", status="success"}', values: 0+5x60}
    promql_expr_test:
      - {eval_time: 25m, expr: &export 'count by (sink) (ALERTS{alertname="HauloutExportFailing", alertstate="firing"})'}
      - {eval_time: 35m, expr: *export, exp_samples: &postgres [{labels: '{sink="postgres"}', value: 1}]}
      - {eval_time: 50m, expr: *export}

  - name: HauloutExportRefused
    interval: 1m
    input_series:
      - {series: 'health_events_exporter_events_published_total{sink="postgres", status="failure"}', values: 0x9 1x80}
      - {series: 'health_events_exporter_events_published_total{sink="grpc", status="success"}', values: 0+5x90}
    promql_expr_test:
      - {eval_time: 9m, expr: &lost 'count by (sink) (ALERTS{alertname="HauloutExportRefused", alertstate="firing"})'}
      - {eval_time: 11m, expr: *lost, exp_samples: *postgres}
      - {eval_time: 75m, expr: *lost}
