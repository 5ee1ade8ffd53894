# shellcheck shell=bash
# The functions of DevStack that the plugin calls. With DEVSTACK_DIR, the real ones replace these.

function define_plugin { :; }
function die { echo "${*:2}" >&2; exit 1; }
function neutron_service_plugin_class_add { Q_SERVICE_PLUGIN_CLASSES+=",$1"; }
function plugin_agent_add_l2_agent_extension { L2_AGENT_EXTENSIONS+=",$1"; }

function is_service_enabled {
    local service
    for service; do
        if [[ ,$ENABLED_SERVICES, == *,$service,* ]]; then return 0; fi
    done
    return 1
}

function iniget { sed -n "/^\[$2\]/,/^\[/s/^$3 *= *//p" "$1"; }
function iniset { sed -i -e "/^\[$2\]/,/^\[/{/^$3 *=/d}" -e "/^\[$2\]/a $3 = $4" "$1"; }

if [[ -n ${DEVSTACK_DIR:-} ]]; then
    # shellcheck source=/dev/null
    source "$DEVSTACK_DIR/functions-common"
    # All of lib/neutron would want a configured DevStack.
    eval "$(sed -n '/^function \(neutron_service_plugin_class\|plugin_agent\)_add/,/^}/p' \
        "$DEVSTACK_DIR/lib/neutron")"
fi

function setup_develop { echo "installed $1"; }
