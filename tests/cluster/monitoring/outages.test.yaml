# For `promtool test rules`, as alerts.test.yaml is: parked machines and shared causes. The clock begins at 0.
rule_files: [../../../charts/haulout/monitoring/alerts.yaml]
tests:
  - name: a parked machine and the nodes of a shared cause raise no alert of their own
    interval: 1m
    input_series:
      # The cause of every alert about a node. One of them excludes others, so it takes two nodes.
      - {series: 'haulout_node_state{node="gpu", state="stuck", cause="fault"}', values: 1x70}
      - {series: 'haulout_node_fault_in_service{node="gpu", check="Xid", reason="budget"}', values: 1x70}
      - {series: 'haulout_incident_phase{node="gpu", phase="AwaitingRecovery"}', values: 1x70}
      - {series: 'up{job="haulout-agent", node="gpu"}', values: 0x70}
      - {series: 'haulout_agent_node_health_current{node="gpu"}', values: 0x70}
      - {series: 'haulout_agent_batches_refused_total{node="gpu"}', values: 0+1x70}
      - {series: 'haulout_agent_monitor_state{node="gpu", monitor="gpu", state="Blind"}', values: 1x70}
      - {series: 'haulout_node_state{node="gpu-old", state="held"}', values: 1x70}
      - {series: 'haulout_node_out_since_seconds{node="gpu-old", kind="incident"}', values: -99000x70}
      - {series: 'haulout_node_parked_since_seconds{pod="a", node="gpu"}', values: _x62 0x8}
      - {series: 'haulout_node_parked_since_seconds{pod="a", node="gpu-old"}', values: _x62 0x8}
      - {series: 'haulout_node_state{node="dark", state="stuck", cause="fault"}', values: 1x70}
      - {series: 'haulout_node_fault_in_service{node="dark", check="Xid", reason="budget"}', values: 1x70}
      - {series: 'haulout_incident_phase{node="dark", phase="AwaitingRecovery"}', values: 1x70}
      - {series: 'up{job="haulout-agent", node="dark"}', values: 0x70}
      - {series: 'haulout_agent_node_health_current{node="dark"}', values: 0x70}
      - {series: 'haulout_agent_batches_refused_total{node="dark"}', values: 0+1x70}
      - {series: 'haulout_agent_monitor_state{node="dark", monitor="gpu", state="Blind"}', values: 1x70}
      - {series: 'haulout_node_state{node="dark-old", state="held"}', values: 1x70}
      - {series: 'haulout_node_out_since_seconds{node="dark-old", kind="incident"}', values: -99000x70}
      - {series: 'haulout_node_shared_cause{pod="a", node="dark", scope="rack=r7"}', values: _x62 1x1 stale}
      - {series: 'haulout_node_shared_cause{pod="b", node="dark", scope="rack=r7"}', values: _x67 1x3}
      - {series: 'haulout_node_shared_cause{node="dark-old", scope="rack=r7"}', values: _x62 1x8}
    promql_expr_test:
      - eval_time: 61m
        expr: count(ALERTS{node=~".+", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 16}]
      - {eval_time: 70m, expr: 'max_over_time(ALERTS{node=~".+"}[7m])'}

  - name: HauloutSharedCause
    interval: 1m
    input_series:
      - {series: 'haulout_shared_cause_nodes{pod="a", scope="rack=r7"}', values: _x5 18x14 stale}
      - {series: 'haulout_shared_cause_nodes{pod="b", scope="rack=r7"}', values: _x23 18x20 stale}
      # One node stays dark after the others, and is then alone.
      - {series: 'haulout_node_shared_cause{node="last", policy="h100", scope="rack=r7"}', values: _x5 1x38 stale}
      - {series: 'haulout_node_state{node="last", policy="h100", state="faulty", cause="notReady"}', values: 1x80}
      - {series: 'up{job="haulout-agent", node="last"}', values: 0x80}
    promql_expr_test:
      - {eval_time: 4m, expr: &shared 'count by (scope) (ALERTS{alertname="HauloutSharedCause", alertstate="firing"})'}
      - {eval_time: 5m, expr: *shared, exp_samples: &rack [{labels: '{scope="rack=r7"}', value: 1}]}
      - {eval_time: 22m, expr: *shared, exp_samples: *rack}
      - {eval_time: 45m, expr: &own 'count by (alertname, policy) (ALERTS{node="last", alertstate="firing"})'}
      - {eval_time: 50m, expr: *shared}
      - {eval_time: 80m, expr: *own, exp_samples: [{labels: '{alertname="HauloutAgentDown", policy="h100"}', value: 1}]}
    alert_rule_test:
      - eval_time: 10m
        alertname: HauloutSharedCause
        exp_alerts:
          - exp_labels: {severity: warning, scope: rack=r7}
            exp_annotations:
              summary: Several nodes have failed together.
              description: 18 nodes in rack=r7 went dark or lost links together. Their repairs are held.
              runbook_url: docs/runbook.md#hauloutsharedcause

  - name: only the nodes outside a shared cause count as waiting for the budget
    interval: 1m
    input_series:
      - {series: 'fault_quarantine_event_backlog_count{policy="dark"}', values: 2x40}
      - {series: 'haulout_node_shared_cause{node="a", policy="dark", scope="rack=r7"}', values: 1x40}
      - {series: 'haulout_node_shared_cause{node="b", policy="dark", scope="rack=r7"}', values: 1x40}
      - {series: 'fault_quarantine_event_backlog_count{policy="both"}', values: 2x40}
      - {series: 'haulout_node_shared_cause{node="c", policy="both", scope="rack=r7"}', values: 1x40}
      - {series: 'haulout_node_shared_cause{node="cordoned", policy="both", scope="rack=r7"}', values: 1x40}
      - {series: 'haulout_node_out_since_seconds{node="cordoned", kind="incident"}', values: 0x40}
    promql_expr_test:
      - eval_time: 40m
        expr: count by (policy) (ALERTS{alertname="HauloutRepairsWaiting", alertstate="firing"})
        exp_samples: [{labels: '{policy="both"}', value: 1}]

  - name: a machine gets a day to return from three weeks of repair, and one that only drains gets no more than others
    interval: 4m
    input_series:
      - {series: 'haulout_node_parked_since_seconds{node="back"}', values: -1814400x4 stale}
      - {series: 'haulout_node_out_since_seconds{node="back", kind="hardwarerepair"}', values: -1814400x375}
      - {series: 'haulout_node_state{node="back", state="parked", cause="hardwareRepair"}', values: 1x4 stale}
      - {series: 'haulout_node_state{node="back", state="repairing", cause="hardwareRepair"}', values: _x5 1x370}
      - {series: 'haulout_node_out_since_seconds{node="draining", kind="hardwarerepair"}', values: -99000x375}
      - {series: 'haulout_node_state{node="draining", state="draining", cause="hardwareRepair"}', values: 1x375}
    promql_expr_test:
      - eval_time: 24h
        expr: count by (node) (max_over_time(ALERTS{node=~".+", alertstate="firing"}[1d]))
        exp_samples: [{labels: '{node="draining"}', value: 1}]
      - eval_time: 24h30m
        expr: count(ALERTS{alertname="HauloutNodeOutTooLong", node="back", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]

  - name: HauloutParkedTooLong
    interval: 1m
    input_series:
      # Ten minutes short of 30 days.
      - {series: 'haulout_node_parked_since_seconds{pod="a", node="gpu-1"}', values: -2591400x19 stale}
      - {series: 'haulout_node_parked_since_seconds{pod="b", node="gpu-1"}', values: _x23 -2591400x10 stale}
      - {series: 'haulout_node_state{node="gpu-1", policy="h100", state="parked"}', values: 1x33 stale}
      - {series: 'haulout_node_parked_since_seconds{node="deleted"}', values: -2591400x33 stale}
      - {series: 'haulout_node_parked_since_seconds{node="recent"}', values: -1814400x40}
    promql_expr_test:
      - {eval_time: 9m, expr: &old 'count by (node, policy) (ALERTS{alertname="HauloutParkedTooLong", alertstate="firing"})'}
      - eval_time: 11m
        expr: *old
        exp_samples: &both [{labels: '{node="gpu-1", policy="h100"}', value: 1}, {labels: '{node="deleted"}', value: 1}]
      - {eval_time: 22m, expr: *old, exp_samples: *both}
      - {eval_time: 40m, expr: *old}

  - name: HauloutManyParked
    interval: 1m
    input_series:
      - {series: 'haulout_pool_nodes_parked{pod="a", policy="h100"}', values: 3x19 stale}
      - {series: 'haulout_pool_nodes_parked{pod="b", policy="h100"}', values: _x23 3x9 2x10}
      - {series: 'haulout_pool_nodes{policy="h100"}', values: 29x45}
      - {series: 'haulout_pool_nodes_parked{policy="large"}', values: 3x45}
      - {series: 'haulout_pool_nodes{policy="large"}', values: 30x45}
      - {series: 'haulout_pool_nodes_parked{policy="small"}', values: 2x45}
      - {series: 'haulout_pool_nodes{policy="small"}', values: 4x45}
    promql_expr_test:
      - {eval_time: 10m, expr: &many 'count by (policy) (ALERTS{alertname="HauloutManyParked", alertstate="firing"})'}
      - {eval_time: 22m, expr: *many, exp_samples: [{labels: '{policy="h100"}', value: 1}]}
      - {eval_time: 42m, expr: *many}
