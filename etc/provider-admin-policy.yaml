# Keeps provider groups to those admins who also have the role provider_admin.
# Needs [oslo_policy] enforce_new_defaults = true: otherwise Neutron checks no policy for an admin.
"provider_admin": "rule:admin_only and role:provider_admin"

"create_security_group:provider_class": "rule:provider_admin"
"create_security_group:provider_scope": "rule:provider_admin"
"create_security_group:provider_exempt_projects": "rule:provider_admin"
"create_security_group:provider_action": "rule:provider_admin"
"create_security_group:provider_priority": "rule:provider_admin"
"create_security_group:provider_mode": "rule:provider_admin"
"create_security_group:provider_ports": "rule:provider_admin"
"update_security_group:provider_class": "rule:provider_admin"
"update_security_group:provider_scope": "rule:provider_admin"
"update_security_group:provider_exempt_projects": "rule:provider_admin"
"update_security_group:provider_action": "rule:provider_admin"
"update_security_group:provider_priority": "rule:provider_admin"
"update_security_group:provider_mode": "rule:provider_admin"
"update_security_group:provider_ports": "rule:provider_admin"
"manage_provider_security_group": "rule:provider_admin"
