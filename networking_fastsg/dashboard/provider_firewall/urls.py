"""The panel's pages."""

from django.urls import path

from networking_fastsg.dashboard.provider_firewall import confirmations, group_page, overview

urlpatterns = [
    path("", overview.IndexView.as_view(), name="index"),
    path("groups/<uuid:group_id>/", group_page.GroupView.as_view(), name="group"),
    path("groups/<uuid:group_id>/enforce/", confirmations.EnforceView.as_view(), name="enforce"),
    path("quarantine/", confirmations.ChooseView.as_view(), name="choose"),
    path(
        "quarantine/<kind>/<path:target>/",
        confirmations.QuarantineView.as_view(),
        name="quarantine",
    ),
    path("release/<kind>/<path:target>/", confirmations.ReleaseView.as_view(), name="release"),
]
