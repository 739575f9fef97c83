# Haulout's alerts. Prometheus can load this file as it is, and the chart makes a PrometheusRule of it.
#
# Only the leader serves most series, and each leader's have their own target labels. So every rule drops those labels,
# and looks back five minutes: a change of leader or a missed scrape neither resolves an alert nor restarts its `for`.
# A condition must therefore last for `for` less five minutes, and its alert ends five minutes after it does.
#
# An alert about a node has its pool in the label `policy`, unless no FleetPolicy selects it. Each ends with the same two
# lines, since a parked machine has only the alert for its age, and the nodes of a shared cause have one between them.
groups:
  - name: haulout.operator
    rules:
      # An average, so that a leader that comes up only to crash does not count as one.
      - alert: HauloutNoLeader
        expr: avg_over_time((max(haulout_active) or vector(0))[4m:15s]) < 0.5
        for: 4m
        labels: {severity: critical}
        annotations:
          summary: No replica of the Haulout operator is at work.
          description: Faulty nodes stay in service, cordoned nodes stay out, and most other Haulout alerts cannot fire.
          runbook_url: docs/runbook.md#hauloutnoleader

      # Conflicts are errors too, but a write that succeeds soon follows them. A refused eviction is a drain's business.
      - alert: HauloutWritesFailing
        expr: |
          sum by (action) (rate(haulout_api_writes_total{result="error", action!="evict a pod"}[5m])) > 0
          unless sum by (action) (rate(haulout_api_writes_total{result="ok"}[5m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing one of Haulout's writes.
          description: Every attempt to {{ $labels.action }} has failed for 15 minutes or more.
          runbook_url: docs/runbook.md#hauloutwritesfailing

      - alert: HauloutPolicyRefused
        expr: min by (policy) (min_over_time(haulout_policy_condition{condition="Accepted"}[5m])) == 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: A FleetPolicy's spec is not in force.
          description: FleetPolicy {{ $labels.policy }} was refused. Its last good spec applies, or else it only observes.
          runbook_url: docs/runbook.md#hauloutpolicyrefused

      - alert: HauloutNotificationsFailing
        expr: max by (policy) (max_over_time(haulout_policy_condition{condition="NotificationsFailing"}[5m])) == 1
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Haulout cannot tell people of trouble.
          description: A receiver of FleetPolicy {{ $labels.policy }} has taken no message for 15 minutes or more.
          runbook_url: docs/runbook.md#hauloutnotificationsfailing

      - alert: HauloutStandingBack
        expr: max by (rival) (max_over_time(haulout_rival_running[5m])) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Haulout leaves its work to another operator.
          description: '{{ $labels.rival }} is running, so Haulout does none of the work that it would do.'
          runbook_url: docs/runbook.md#hauloutstandingback

  - name: haulout.repairs
    rules:
      # The breaker is a latch, so there is nothing to wait for.
      - alert: HauloutBreakerTripped
        expr: max by (policy) (max_over_time(fault_quarantine_breaker_state{state="TRIPPED"}[5m])) == 1
        labels: {severity: critical}
        annotations:
          summary: A circuit breaker has stopped quarantines.
          description: Faulty nodes of FleetPolicy {{ $labels.policy }} stay in service until a person resets its breaker.
          runbook_url: docs/runbook.md#hauloutbreakertripped

      # The operator has already waited to see that it lasts.
      - alert: HauloutSharedCause
        expr: max by (scope) (max_over_time(haulout_shared_cause_nodes[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Several nodes have failed together.
          description: '{{ $value }} nodes in {{ $labels.scope }} went dark or lost links together. Their repairs are held.'
          runbook_url: docs/runbook.md#hauloutsharedcause

      # The nodes of a shared cause that are not cordoned wait too, but more budget would not repair them.
      - alert: HauloutRepairsWaiting
        expr: |
          max by (policy) (max_over_time(fault_quarantine_event_backlog_count[5m]))
          - (
            count by (policy) (
              group by (node, policy) (max_over_time(haulout_node_shared_cause[5m]))
              unless on (node) max_over_time(haulout_node_out_since_seconds[5m])
            )
            or 0 * max by (policy) (max_over_time(fault_quarantine_event_backlog_count[5m]))
          ) > 0
        for: 35m
        labels: {severity: warning}
        annotations:
          summary: Faulty nodes stay in service, because the budget is used up.
          description: FleetPolicy {{ $labels.policy }} has no room for {{ $value }} of its nodes that need a repair.
          runbook_url: docs/runbook.md#hauloutrepairswaiting

      - alert: HauloutFaultyNodeInService
        expr: |
          max by (node, policy, check, reason) (max_over_time(haulout_node_fault_in_service[5m]))
          unless on (node) max_over_time(haulout_node_parked_since_seconds[5m])
          unless on (node) max_over_time(haulout_node_shared_cause[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A node with a fatal fault still takes jobs.
          description: >-
            {{ $labels.node }} fails {{ $labels.check }}, and is still in service. Run `haulout why {{ $labels.node }}`.
          runbook_url: docs/runbook.md#hauloutfaultynodeinservice

      # One mistake can block a rollout on every node. While those stay in service, the rollout's own alerts tell of it.
      - alert: HauloutNodeNeedsPerson
        expr: |
          max by (node, policy, cause, claim, check) (
            max_over_time(haulout_node_state{state="stuck", cause=~".+"}[5m])
            or max_over_time(haulout_node_state{state="stuck", claim!~"rollout/.+"}[5m])
          )
          unless on (node) max_over_time(haulout_node_parked_since_seconds[5m])
          unless on (node) max_over_time(haulout_node_shared_cause[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Haulout can do no more for a node.
          description: >-
            {{ $labels.node }} needs a person{{ with $labels.claim }} for {{ . }}{{ end }}.
            Run `haulout why {{ $labels.node }}`.
          runbook_url: docs/runbook.md#hauloutnodeneedsperson

      - alert: HauloutRepairUnconfirmed
        expr: |
          max by (node, policy, cause, claim, check) (max_over_time(haulout_node_state[5m]))
          and on (node) max_over_time(haulout_incident_phase{phase="AwaitingRecovery"}[5m])
          unless on (node) max_over_time(haulout_node_parked_since_seconds[5m])
          unless on (node) max_over_time(haulout_node_shared_cause[5m])
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A repaired node has not been reported healthy.
          description: The repair of {{ $labels.node }} ended an hour ago or more, and no monitor has cleared its fault.
          runbook_url: docs/runbook.md#hauloutrepairunconfirmed

      # What the others miss, such as a drain that waits for ever. A hold says that a person knows. A machine that
      # is back from repair has been cordoned for weeks, and gets its day from when it was last parked.
      - alert: HauloutNodeOutTooLong
        expr: |
          (time() - min by (node) (min_over_time(haulout_node_out_since_seconds[5m])) > 24 * 3600)
          * on (node) group_right max by (node, policy, cause, claim, check) (max_over_time(haulout_node_state[5m]))
          unless on (node) max_over_time(haulout_node_out_since_seconds{kind="nodehold"}[5m])
          unless on (node) max_over_time(haulout_incident_phase{phase="AwaitingRecovery"}[5m])
          unless on (node) max_over_time(haulout_node_state{state="stuck"}[5m])
          unless on (node) max_over_time(haulout_node_state{state="parked"}[1d])
          unless on (node) max_over_time(haulout_node_parked_since_seconds[5m])
          unless on (node) max_over_time(haulout_node_shared_cause[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Haulout has kept a node cordoned for over a day.
          description: >-
            {{ $labels.node }} has been out for {{ $value | humanizeDuration }}. Run `haulout why {{ $labels.node }}`.
          runbook_url: docs/runbook.md#hauloutnodeouttoolong

      # A machine whose Node has been deleted has no pool.
      - alert: HauloutParkedTooLong
        expr: |
          (time() - min by (node) (min_over_time(haulout_node_parked_since_seconds[5m])) > 30 * 24 * 3600)
          * on (node) group_left (policy) topk by (node) (1,
            group by (node, policy) (max_over_time(haulout_node_state[5m]))
            or on (node) group by (node) (max_over_time(haulout_node_parked_since_seconds[5m]))
          )
        labels: {severity: warning}
        annotations:
          summary: A machine has been parked for over 30 days.
          description: '{{ $labels.node }} has waited {{ $value | humanizeDuration }} for its hardware repair.'
          runbook_url: docs/runbook.md#hauloutparkedtoolong

      - alert: HauloutManyParked
        expr: |
          (max by (policy) (max_over_time(haulout_pool_nodes_parked[5m])) >= 3)
          > 0.1 * max by (policy) (max_over_time(haulout_pool_nodes[5m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of a pool is parked.
          description: FleetPolicy {{ $labels.policy }} has {{ $value }} nodes out for hardware repair, beyond its budget.
          runbook_url: docs/runbook.md#hauloutmanyparked

  - name: haulout.rollouts
    rules:
      - alert: HauloutRolloutStopped
        expr: |
          max by (nodewright_name) (max_over_time(nodewright_rollout_stopped[5m])) == 1
          unless on (nodewright_name) max_over_time(nodewright_status{status=~"paused|disabled"}[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: Failures have stopped a rollout.
          description: Rollout {{ $labels.nodewright_name }} met its failureThreshold, and waits for a person.
          runbook_url: docs/runbook.md#hauloutrolloutstopped

      - alert: HauloutRolloutFailing
        expr: |
          max by (nodewright_name) (max_over_time(nodewright_node_status_count{status="erroring"}[5m])) > 0
          unless on (nodewright_name) max_over_time(nodewright_status{status=~"paused|disabled"}[5m]) == 1
          unless on (nodewright_name) max_over_time(nodewright_rollout_stopped[5m]) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A rollout has failed on some nodes.
          description: Rollout {{ $labels.nodewright_name }} has failed on {{ $value }} of its nodes, which may be cordoned.
          runbook_url: docs/runbook.md#hauloutrolloutfailing

      - alert: HauloutRolloutBlocked
        expr: |
          max by (nodewright_name) (max_over_time(nodewright_status{status="blocked"}[5m])) == 1
          unless on (nodewright_name) max_over_time(nodewright_rollout_stopped[5m]) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A rollout cannot finish without a person.
          description: Rollout {{ $labels.nodewright_name }} is blocked, and holds up later rollouts on its nodes.
          runbook_url: docs/runbook.md#hauloutrolloutblocked

      # Each node that completes restarts the clock. Waiting for a window or for another rollout is no stall.
      - alert: HauloutRolloutStalled
        expr: |
          (
            max by (nodewright_name) (max_over_time(nodewright_status{status="in_progress"}[5m])) == 1
            or max by (nodewright_name) (max_over_time(nodewright_node_awaiting_budget_count[5m])) > 0
          )
          unless
            max by (nodewright_name) (max_over_time(nodewright_node_status_count{status="complete"}[5m]))
            > min by (nodewright_name) (min_over_time(nodewright_node_status_count{status="complete"}[5m]))
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: A rollout makes no progress.
          description: Rollout {{ $labels.nodewright_name }} has completed no node for six hours.
          runbook_url: docs/runbook.md#hauloutrolloutstalled

  # Agents' targets need the label `node`. A node that Haulout has cordoned may be rebooting, or without its driver.
  - name: haulout.detection
    rules:
      # An agent that is down cannot name its pool, so the alert keeps the one that it began with, or asks the operator.
      - alert: HauloutAgentDown
        expr: |
          (
            max by (node, policy) (ALERTS{alertname="HauloutAgentDown"})
            or on (node) max by (node, policy) (max_over_time(haulout_agent_policy[15m]))
            or on (node) max by (node, policy) (max_over_time(haulout_node_state[5m]))
            or on (node) max by (node) (max_over_time(up{job="haulout-agent"}[10m]))
          )
          and on (node) avg by (node) (avg_over_time(up{job="haulout-agent"}[10m])) < 0.5
          unless on (node) max_over_time(haulout_node_out_since_seconds[5m])
          unless on (node) max_over_time(haulout_node_parked_since_seconds[5m])
          unless on (node) max_over_time(haulout_node_shared_cause[5m])
        for: 25m
        labels: {severity: warning}
        annotations:
          summary: A node's agent does not answer.
          description: Faults on {{ $labels.node }} may go unseen, because its agent has been down for half an hour.
          runbook_url: docs/runbook.md#hauloutagentdown

      - alert: HauloutAgentCannotPublish
        expr: |
          (
            max by (node, policy) (max_over_time(haulout_agent_policy[5m]))
            or on (node) max by (node) (max_over_time(haulout_agent_node_health_current[5m]))
          )
          and on (node) max by (node) (max_over_time(haulout_agent_node_health_current[5m])) == 0
          unless on (node) sum by (node) (rate(haulout_agent_node_health_writes_total[5m])) > 0
          unless on (node) max_over_time(haulout_node_parked_since_seconds[5m])
          unless on (node) max_over_time(haulout_node_shared_cause[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An agent cannot write its NodeHealth.
          description: Faults on {{ $labels.node }} wait on its disk, and the operator does not know of them.
          runbook_url: docs/runbook.md#hauloutagentcannotpublish

      - alert: HauloutEventsRefused
        expr: |
          (
            max by (node, policy) (max_over_time(haulout_agent_policy[15m]))
            or on (node) max by (node) (max_over_time(haulout_agent_batches_refused_total[15m]))
          )
          and on (node) sum by (node) (rate(haulout_agent_batches_refused_total[15m])) > 0
          unless on (node) max_over_time(haulout_node_parked_since_seconds[5m])
          unless on (node) max_over_time(haulout_node_shared_cause[5m])
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: An agent keeps refusing a monitor's events.
          description: A monitor on {{ $labels.node }} reports events that the agent does not accept.
          runbook_url: docs/runbook.md#haulouteventsrefused

      - alert: HauloutMonitorBlind
        expr: |
          (max by (node, monitor) (max_over_time(haulout_agent_monitor_state{state="Blind"}[5m])) == 1)
          * on (node) group_left (policy) topk by (node) (1,
            max by (node, policy) (max_over_time(haulout_agent_policy[5m]))
            or on (node) max by (node) (max_over_time(haulout_agent_monitor_state{state="Blind"}[5m]))
          )
          unless on (node) max_over_time(haulout_node_out_since_seconds[5m])
          unless on (node) max_over_time(haulout_node_parked_since_seconds[5m])
          unless on (node) max_over_time(haulout_node_shared_cause[5m])
        for: 35m
        labels: {severity: warning}
        annotations:
          summary: A monitor cannot see a node that is in service.
          description: The {{ $labels.monitor }} monitor on {{ $labels.node }} is blind, so faults there may go unseen.
          runbook_url: docs/runbook.md#hauloutmonitorblind

      - alert: HauloutClusterMonitorBlind
        expr: max by (policy, monitor) (max_over_time(haulout_monitor_state{state="Blind"}[5m])) == 1
        for: 35m
        labels: {severity: warning}
        annotations:
          summary: A monitor in the operator cannot see.
          description: The monitor {{ $labels.monitor }} of FleetPolicy {{ $labels.policy }} is blind.
          runbook_url: docs/runbook.md#hauloutclustermonitorblind

  - name: haulout.history
    rules:
      # Tries may be five minutes apart.
      - alert: HauloutExportFailing
        expr: |
          sum by (sink) (rate(health_events_exporter_publish_errors_total[15m])) > 0
          unless sum by (sink) (rate(health_events_exporter_events_published_total{status="success"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A sink takes no history.
          description: Every export to the {{ $labels.sink }} sink fails. Events are lost once an agent's journal is full.
          runbook_url: docs/runbook.md#hauloutexportfailing

      - alert: HauloutExportRefused
        expr: sum by (sink) (increase(health_events_exporter_events_published_total{status="failure"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A sink has refused history for good.
          description: The {{ $labels.sink }} sink refused entries in the last hour. They are not sent again.
          runbook_url: docs/runbook.md#hauloutexportrefused
