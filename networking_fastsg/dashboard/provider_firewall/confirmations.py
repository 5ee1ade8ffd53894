"""The panel's three changes. Each first says what it will affect."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from django import http
from django.utils.translation import gettext_lazy as _
from horizon import forms, messages

from networking_fastsg.client import api, quarantines
from networking_fastsg.dashboard import calls, words
from networking_fastsg.dashboard.paging import PAGE_SIZE
from networking_fastsg.dashboard.provider_firewall import group_page, links

# A page waits this many seconds for hosts to confirm a change.
_PATIENCE = 10
_MOST_PROJECTS = 10
_REACHES = {
    "none": _("It has no scope, so it applies to no port yet."),
    "project": _("It applies to every port of its project."),
    "cloud": _("It applies to every port of the cloud."),
    "ports": _("It applies to the ports on its list."),
}
_ENFORCED = {
    "deny": _("What its rules match will be dropped at once, open connections too."),
    "pass": _("What its rules match will skip the groups with a later priority."),
    "allow": _("What its rules match will be allowed, whatever later groups say."),
}


def _quarantines_url() -> str:
    return f"{links.url('index')}?tab=provider_firewall__quarantines"


class _Form(forms.SelfHandlingForm):
    """The view does the work, since it has what the user was shown."""

    # This stands for what the user was shown, so that nothing else is changed.
    shown = forms.CharField(widget=forms.HiddenInput, required=False)

    def handle(self, request: Any, data: dict[str, Any]) -> bool:
        return True


class _View(forms.ModalFormView):
    template_name = "fastsg/confirm.html"
    form_class: Any = _Form
    form_id = "fastsg_confirmation"
    page_title = _("Provider Firewall")
    heading: object = ""

    def describe(self) -> dict[str, Any]:
        """Returns the `sentences` that say what will happen, and the `items` that it concerns."""
        return {}

    def carry_out(self, data: dict[str, Any]) -> str:
        """Returns the address of the next page."""
        raise NotImplementedError

    def dispatch(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().dispatch(request, *args, **kwargs)
        except calls.FAILURES as error:
            raise calls.redirection(request, self.get_cancel_url(), error) from None

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        context = dict(super().get_context_data(**kwargs)) | self.describe()
        return context | {"submit_url": self.request.path, "modal_header": self.heading}

    def get_cancel_url(self) -> str:
        return _quarantines_url()

    def form_valid(self, form: Any) -> Any:
        try:
            if form.cleaned_data["shown"] != self.get_initial().get("shown", ""):
                raise api.Error(_("This has changed since it was shown. Cancel, and look again."))
            address = self.carry_out(form.cleaned_data)
        except calls.FAILURES as error:
            form.add_error(None, calls.sentence(error))
            return self.form_invalid(form)
        return http.HttpResponseRedirect(address, headers={"X-Horizon-Location": address})


class EnforceView(_View):
    heading = submit_label = _("Enforce")

    @functools.cached_property
    def _group(self) -> dict[str, Any]:
        return group_page.group_or_redirect(self.request, self.kwargs["group_id"])

    def get_cancel_url(self) -> str:
        return links.url("index")

    def get_initial(self) -> dict[str, Any]:
        return {"shown": str(self._group.get("revision_number", ""))}

    def describe(self) -> dict[str, Any]:
        group = self._group
        sentences = [
            _("The group %s will leave audit mode.") % (group["name"] or group["id"]),
            _ENFORCED[group["provider_action"]],
            _REACHES[group["provider_scope"]],
        ]
        if exempt := group_page.exempt_projects(self.request, group):
            sentences.append(_("These projects are exempt: %s.") % ", ".join(exempt))
        found = api.traffic(
            calls.network(self.request), security_group_id=group["id"], by="project"
        )
        audited = [it for it in found["records"] if it["verdict"] == "audited"]
        if found["since"]:
            counts = {"since": words.time(found["since"]), "count": len(audited)}
            sentences.append(_("Projects that it has matched since %(since)s: %(count)d.") % counts)
        names = calls.project_names(self.request) if audited else {}
        items = [
            _("%(project)s: %(packets)d packets")
            % (it | {"project": names.get(it["project_id"], it["project_id"])})
            for it in audited[:_MOST_PROJECTS]
        ]
        return {"sentences": sentences, "items": items, "warnings": list(words.gaps(found))}

    def carry_out(self, data: dict[str, Any]) -> str:
        api.update_group(calls.network(self.request), self._group["id"], provider_mode="enforce")
        messages.success(self.request, _("The group now enforces its rules."))
        return links.url("group", self._group["id"])


class _ChooseForm(_Form):
    kind = forms.ChoiceField(
        label=_("Kind"), choices=[("port", _("Port")), ("server", _("Server"))]
    )
    target = forms.CharField(label=_("The port's name or ID, or the server's ID"), max_length=255)


class ChooseView(_View):
    form_class = _ChooseForm
    heading = _("Quarantine a Port or a Server")
    submit_label = _("Next")

    def describe(self) -> dict[str, Any]:
        return {"sentences": [_("The next page lists the ports. Nothing changes before that.")]}

    def carry_out(self, data: dict[str, Any]) -> str:
        network, target = calls.network(self.request), data["target"]
        if data["kind"] == "server":
            quarantines.Targets.of(network, [], [target := target.lower()])
        else:
            target = api.find_port(network, target)["id"]
        return links.url("quarantine", data["kind"], target)


class _TargetView(_View):
    sentences: Mapping[str, Sequence[object]]

    @functools.cached_property
    def _targets(self) -> quarantines.Targets:
        named, network = [self.kwargs["target"]], calls.network(self.request)
        if self.kwargs["kind"] not in self.sentences:
            raise http.Http404()
        if self.kwargs["kind"] == "server":
            return quarantines.Targets.of(network, [], named)
        return quarantines.Targets.of(network, [api.find_port(network, *named)["id"]], [])

    def describe(self) -> dict[str, Any]:
        ids = sorted(self._targets.all_ports)
        names, items = calls.project_names(self.request), []
        for port in api.with_ids(calls.network(self.request), "ports", ids[:PAGE_SIZE]):
            parts = {
                "name": port["name"] or port["id"],
                "addresses": ", ".join(it["ip_address"] for it in port["fixed_ips"]),
                "project": names.get(port["project_id"], port["project_id"]),
            }
            items.append(_("%(name)s (%(addresses)s), of the project %(project)s") % parts)
        if len(ids) > PAGE_SIZE:
            items.append(_("and %d more") % (len(ids) - PAGE_SIZE))
        return {"sentences": self.sentences[self.kwargs["kind"]], "items": items}


_CUT_OFF = _("Their owner cannot delete or change them meanwhile. A trunk's subports are included.")


class QuarantineView(_TargetView):
    heading = submit_label = _("Quarantine")
    sentences = {  # noqa: RUF012
        "port": [_("These ports will lose all traffic but DHCP, open connections too."), _CUT_OFF],
        "server": [
            _("These ports will lose all traffic but DHCP, as will any that the server gets."),
            _CUT_OFF,
        ],
    }

    def carry_out(self, data: dict[str, Any]) -> str:
        quarantines.impose(calls.network(self.request), self._targets, [], _PATIENCE)
        messages.success(self.request, _("The quarantine is in force."))
        return _quarantines_url()


class ReleaseView(_TargetView):
    heading = submit_label = _("Release")
    sentences = dict.fromkeys(
        ("port", "server"),
        (_("These ports will get back all traffic that their groups allow. Exceptions go too."),),
    )

    def carry_out(self, data: dict[str, Any]) -> str:
        quarantines.release(calls.network(self.request), self._targets, _PATIENCE)
        messages.success(self.request, _("The quarantine has ended."))
        return _quarantines_url()
