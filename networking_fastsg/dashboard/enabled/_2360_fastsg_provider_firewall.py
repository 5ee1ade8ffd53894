PANEL = "provider_firewall"
PANEL_DASHBOARD = "admin"
PANEL_GROUP = "network"
ADD_PANEL = "networking_fastsg.dashboard.provider_firewall.panel.ProviderFirewall"
