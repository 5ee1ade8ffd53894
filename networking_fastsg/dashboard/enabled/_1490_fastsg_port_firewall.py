FEATURE = "fastsg_port_firewall"
ADD_INSTALLED_APPS = ["networking_fastsg.dashboard"]
EXTRA_TABS = {
    f"openstack_dashboard.dashboards.{dashboard}.networks.ports.tabs.PortDetailTabs": [
        "networking_fastsg.dashboard.port_tab.FirewallTab"
    ]
    for dashboard in ("project", "admin")
}
