groups:
- name: fastsg-servers
  rules:
  - alert: FastsgPublishingLags
    expr: max(fastsg_server_publishing_lag_seconds) > 30
    annotations: {summary: Changes are stored but reach no host.}
  - alert: FastsgCannotPublish
    expr: max(fastsg_server_failed_sources) > 0
    for: 5m
    annotations: {summary: See "Cannot publish" in the servers' logs.}
  - alert: FastsgHostsLag
    expr: max(fastsg_server_lagging_hosts) > 0
    for: 2m
    annotations: {summary: See openstack security group host list.}
- name: fastsg-hosts
  rules:
  - alert: FastsgSilent
    expr: up{job="fastsg"} == 0
    for: 2m
  - alert: FastsgOutOfSync
    expr: fastsg_last_sync_age_seconds > 120
    annotations: {summary: Revocations may not be reaching this host.}
  - alert: FastsgPortPending
    expr: fastsg_oldest_pending_port_seconds > 30
    annotations: {summary: A port lacks a group. See fastsg-ctl status.}
  - alert: FastsgSwitchRefuses
    expr: fastsg_switch_confirmed == 0 or increase(fastsg_bundle_errors_total[5m]) > 5
    for: 1m
  - alert: FastsgDrift
    expr: increase(fastsg_drift_flows_total[15m]) > 0
    annotations: {summary: Something else changes fastsg's flows.}
  - alert: FastsgRecomputeDiffers
    expr: increase(fastsg_recompute_differences_total[30m]) > 0
    annotations: {summary: A fault in fastsg. Report it with the agent's log.}
  - alert: FastsgUpdatesLost
    expr: increase(fastsg_syncs_total{reason=~"gap|difference"}[15m]) > 5
  - alert: FastsgSlow
    expr: histogram_quantile(0.99, rate(fastsg_apply_seconds_bucket[10m])) > 1
    for: 10m
  - alert: FastsgProjectNearBudget
    expr: fastsg_largest_project_flows > 0.8 * fastsg_flow_budget
  - alert: FastsgConnectionLimit
    expr: fastsg_projects_at_connection_limit + fastsg_shared_networks_at_connection_limit > 0
    annotations: {summary: New connections are refused. See fastsg-ctl status.}
  - alert: FastsgConnectionTableNearlyFull
    expr: fastsg_connections > 0.9 * fastsg_connection_table_size
  - alert: FastsgRuleNotEnforced
    expr: fastsg_problems > 0
    for: 15m
