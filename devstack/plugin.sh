# shellcheck shell=bash
# DevStack sources this once for each phase. Its init_neutron also runs our migrations.

function fastsg_require_ml2_ovs {
    if [[ $Q_AGENT != openvswitch || ,$Q_ML2_PLUGIN_MECHANISM_DRIVERS, != *,openvswitch,* ]]; then
        die $LINENO "networking-fastsg needs ML2/OVS: set Q_AGENT=openvswitch and" \
            "Q_ML2_PLUGIN_MECHANISM_DRIVERS=openvswitch, as its local.conf does"
    fi
    if [[ $Q_USE_SECGROUP != True ]]; then
        die $LINENO "networking-fastsg needs security groups: set Q_USE_SECGROUP=True"
    fi
}

# DevStack has written its own lists by post-config, so these are added to.
function fastsg_add_to_list {
    local file=$1 section=$2 option=$3 list
    list=$(iniget "$file" "$section" "$option")
    if [[ ,${list// /}, != *,fastsg,* ]]; then
        iniset "$file" "$section" "$option" "${list:+$list,}fastsg"
    fi
}

function fastsg_configure_server {
    # DevStack writes service_plugins from this, after post-config.
    neutron_service_plugin_class_add fastsg
    fastsg_add_to_list "/$Q_PLUGIN_CONF_FILE" ml2 mechanism_drivers
}

function fastsg_configure_agent {
    fastsg_add_to_list "/$Q_PLUGIN_CONF_FILE" agent extensions
    # Neutron's plugin writes the extensions anew from this, and may run after ours.
    plugin_agent_add_l2_agent_extension fastsg
    iniset "/$Q_PLUGIN_CONF_FILE" securitygroup firewall_driver fastsg
}

function fastsg_configure_dashboard {
    cp "$NETWORKING_FASTSG_DIR"/networking_fastsg/dashboard/enabled/_[0-9]*.py \
        "$HORIZON_DIR/openstack_dashboard/local/enabled/"
}

if is_service_enabled q-svc neutron-api q-agt neutron-agent; then
    case "$1 ${2:-}" in
    "stack pre-install")
        fastsg_require_ml2_ovs
        ;;
    "stack install")
        setup_develop "$NETWORKING_FASTSG_DIR"
        ;;
    "stack post-config")
        if is_service_enabled q-svc neutron-api; then
            fastsg_configure_server
        fi
        if is_service_enabled q-agt neutron-agent; then
            fastsg_configure_agent
        fi
        if is_service_enabled horizon; then
            fastsg_configure_dashboard
        fi
        ;;
    esac
fi
