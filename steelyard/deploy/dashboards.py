"""Grafana's dashboards.

Queries tell members apart by the metrics' own labels, so they work under any job name: the cloud
labels by `pool`, an aggregator by `region` and a silo by `region` and `silo`.
"""

import json
from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models

DATA_SOURCE = "steelyard"

_SOURCE = models.DataSourceRef(type_val="prometheus", uid=DATA_SOURCE)
_POOLS, _SILOS = '{pool!=""}', '{silo=~"$silo"}'
_DASHED = {
    "custom.lineStyle": {"fill": "dash", "dash": [10, 10]},
    "color": {"mode": "fixed", "fixedColor": "red"},
}
_BAND = {
    "custom.lineWidth": 0,
    "custom.hideFrom": {"legend": True, "tooltip": False, "viz": False},
    "color": {"mode": "fixed", "fixedColor": "blue"},
}

Panel = stat.Panel | timeseries.Panel


def operator_dashboard() -> str:
    spent, budget = f"steelyard_epsilon_spent{_POOLS}", f"steelyard_epsilon_budget{_POOLS}"
    figures = [
        _figure("Round", "Rounds finished.", "max(steelyard_round and steelyard_rounds)"),
        _figure("Epsilon", "Of the silo that has spent most.", f"max({spent})").decimals(3),
        _figure(
            "AUROC",
            "On the public test rows, where a guess gets 0.5. R² in regression.",
            "max(steelyard_auroc) or max(steelyard_accuracy)",
        ).decimals(3),
        _share(
            "Noise saved",
            "Share of noise variance that per-region allocation saves over one level for all.",
            "max(steelyard_noise_saving)",
        ),
        _figure("Silos online", "Their link is up.", f"sum(steelyard_silos_online{_POOLS})"),
        _figure(
            "Alerts firing",
            "Warnings and worse. Prometheus lists them on its Alerts page.",
            'count(ALERTS{alertname=~"Steelyard.+",alertstate="firing",severity!="info"})'
            " or vector(0)",
        ),
    ]
    graphs = [
        _against_budget(
            "In each pool, of the silo that has spent most.",
            {"{{pool}}": f"max by (pool) ({spent})", "budget": f"max({budget})"},
        ),
        _round_loss({"{{pool}}": f"max by (pool) (steelyard_round_epsilon{_POOLS})"}),
        _disagreement(),
        _graph(
            "Noise per region",
            "On one silo's own update, at radius 1. Regions that share a pool share a line.",
            {"{{pool}}": f"max by (pool) (steelyard_noise_sigma{_POOLS})"},
        ).min(0),
        _graph(
            "Scores",
            "On the public test rows. Accuracy is R² in regression. Lower is better for log-loss.",
            {
                "AUROC": "max(steelyard_auroc)",
                "AUPRC": "max(steelyard_auprc)",
                "log-loss": "max(steelyard_log_loss)",
                "accuracy": "max(steelyard_accuracy)",
                "majority's share": "max(steelyard_majority_share)",
            },
        ),
        _graph(
            "Silos present",
            "Those in the last round's sum, by pool. A pool at 0 sat the round out.",
            {
                "{{pool}}": "max by (pool) (steelyard_silos_released)",
                "online in all": f"sum(steelyard_silos_online{_POOLS})",
                "in the file": f"sum(steelyard_silos{_POOLS})",
            },
        )
        .min(0)
        .decimals(0),
        _graph(
            "Time per step",
            "In the last round, for the slowest pool.",
            {"{{step}}": "max by (step) (steelyard_step_seconds)"},
        ).unit("s"),
        _graph(
            "Bytes received",
            "Masked vectors, since the process started.",
            {
                "cloud": f"sum(steelyard_received_bytes_total{_POOLS})",
                "{{region}}": 'sum by (region) (steelyard_received_bytes_total{region!=""})',
            },
        ).unit("bytes"),
        _graph(
            "Bytes per upload",
            "What one silo sent in the last round.",
            {"upload": "max(steelyard_upload_bytes)"},
        )
        .unit("bytes")
        .min(0),
    ]
    return _render(dashboard.Dashboard("Steelyard: federation"), "operator", figures, graphs)


def studies_dashboard() -> str:
    def counting(state: str, description: str) -> stat.Panel:
        return _figure(state.title(), description, f'sum(steelyard_studies{{state="{state}"}})')

    left = f"steelyard_budget_left{_POOLS}"
    figures = [
        counting("asked", "Studies that wait for an answer."),
        counting("approved", "Studies that wait for their turn."),
        counting("running", "One runs at a time. Any other is set aside until a silo is back."),
        _share("Progress", "Of the latest study.", "max(steelyard_round / steelyard_rounds)"),
        _figure(
            "Longest wait", "For an answer.", "max(steelyard_study_waiting_seconds) or vector(0)"
        ).unit("s"),
        _share("Budget left", "At the silo that has least.", f"min({left})"),
    ]
    graphs = [
        _graph(
            "Waiting for whom",
            "How long each study has waited, by the member whose answer it lacks.",
            {
                "{{study}}: {{member}}": "max by (study, member) (steelyard_study_waits_for"
                " * on (study) group_left steelyard_study_waiting_seconds)"
            },
        ).unit("s"),
        _graph(
            "Cost by study",
            "The epsilon of each of the latest, taken alone. These do not add up.",
            {"{{study}} ({{state}})": "max by (study, state) (steelyard_study_epsilon_spent)"},
        ).min(0),
        _graph(
            "Budget left by pool",
            "The share of mu², at the pool's silo that has least. Shares do add up.",
            {"{{pool}}": f"min by (pool) ({left})"},
        )
        .unit("percentunit")
        .min(0),
    ]
    return _render(dashboard.Dashboard("Steelyard: studies"), "studies", figures, graphs)


def silo_dashboard() -> str:
    spent, budget = f"steelyard_epsilon_spent{_SILOS}", f"steelyard_epsilon_budget{_SILOS}"
    refusals = f"steelyard_refusals_total{_SILOS}"
    expiry = f"steelyard_certificate_expiry_timestamp_seconds{_SILOS}"
    figures = [
        _figure("Epsilon spent", "Over the silo's life, by its ledger.", f"max({spent})").decimals(
            3
        ),
        _share("Budget left", "The share of mu².", f"min(steelyard_budget_left{_SILOS})"),
        _figure("To answer", "Studies.", f"sum(steelyard_studies_unanswered{_SILOS})"),
        _figure("Orders refused", "Since the silo started.", f"sum({refusals})"),
        _figure("Links up", "To the aggregator.", f"sum(steelyard_link_up{_SILOS})"),
        _figure("Certificate ends in", "Renew it in time.", f"min({expiry}) - time()").unit("s"),
    ]
    graphs = [
        _against_budget(
            "From the silo's own ledger, whatever the cloud reports.",
            {"{{silo}}": f"max by (silo) ({spent})", "budget": f"min({budget})"},
        ),
        _round_loss({"{{silo}}": f"max by (silo) (steelyard_round_epsilon{_SILOS})"}),
        _graph(
            "Refusals",
            "Orders that the silo would not follow, by reason. A refusal costs no budget.",
            {"{{reason}}": f"sum by (reason) ({refusals})"},
        )
        .min(0)
        .decimals(0),
        _graph(
            "Noise added",
            "On the silo's own update, at radius 1. The rest of its pool adds more.",
            {"{{silo}}": f"max by (silo) (steelyard_noise_sigma{_SILOS})"},
        ).min(0),
        _graph(
            "Round",
            "The round that the silo last trained for.",
            {"{{silo}}": f"max by (silo) (steelyard_round{_SILOS})"},
        ).decimals(0),
        _graph(
            "Link",
            "1 while the link to the aggregator is up.",
            {"{{silo}}": f"max by (silo) (steelyard_link_up{_SILOS})"},
        )
        .min(0)
        .decimals(0),
    ]
    silo = (
        dashboard.QueryVariable("silo")
        .label("Silo")
        .datasource(_SOURCE)
        .query("label_values(steelyard_epsilon_spent, silo)")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .multi(True)
        .include_all(True)
        .all_value(".+")
    )
    board = dashboard.Dashboard("Steelyard: silo").with_variable(silo)
    return _render(board, "silo", figures, graphs)


def _against_budget(description: str, lines: Mapping[str, str]) -> timeseries.Panel:
    graph = _graph("Epsilon against budget", description, lines).min(0)
    return _styled(graph, "B", _DASHED)


def _round_loss(lines: Mapping[str, str]) -> timeseries.Panel:
    description = "The last round's epsilon taken alone. These do not add up to the total."
    return _graph("Privacy loss per round", description, lines).min(0)


def _disagreement() -> timeseries.Panel:
    value = "max(steelyard_disagreement_smoothed)"
    error = "2 * max(steelyard_disagreement_smoothed_stderr)"
    graph = _graph(
        "Disagreement",
        "How far apart the silos' updates are, from 0 to 1, with a band of two standard errors. "
        "It is estimated from noisy sums, so it can leave that range.",
        {
            "smoothed": value,
            "upper": f"{value} + {error}",
            "lower": f"{value} - {error}",
            "last round": "max(steelyard_disagreement)",
        },
    )
    _styled(graph, "A", {"color": _BAND["color"]})
    _styled(graph, "B", _BAND | {"custom.fillBelowTo": "lower", "custom.fillOpacity": 20})
    _styled(graph, "C", _BAND)
    return _styled(graph, "D", {"custom.lineWidth": 1})


def _styled(graph: timeseries.Panel, query: str, style: Mapping[str, object]) -> timeseries.Panel:
    settings = [models.DynamicConfigValue(key, value) for key, value in style.items()]
    return graph.override_by_query(query, settings)


def _graph(title: str, description: str, lines: Mapping[str, str]) -> timeseries.Panel:
    """`lines` holds each query under its legend."""
    legend = common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM)
    graph = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .span(8)
        .height(8)
        .line_width(2)
        .line_interpolation(styles.LineInterpolation.STEP_AFTER)
        .show_points(styles.VisibilityMode.NEVER)
        .legend(legend.display_mode(styles.LegendDisplayMode.LIST))
        .tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI))
    )
    for letter, (name, query) in zip(ascii_uppercase, lines.items(), strict=False):
        graph.with_target(
            prometheus.Dataquery().ref_id(letter).expr(query).legend_format(name).range()
        )
    return graph


def _figure(title: str, description: str, query: str) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .span(4)
        .height(4)
        .color_mode(styles.BigValueColorMode.NONE)
        .graph_mode(styles.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).instant())
    )


def _share(title: str, description: str, query: str) -> stat.Panel:
    return _figure(title, description, query).unit("percentunit").decimals(1)


def _render(
    board: dashboard.Dashboard, name: str, figures: Sequence[Panel], graphs: Sequence[Panel]
) -> str:
    others = dashboard.DashboardLink("Dashboards").type(models.DashboardLinkType.DASHBOARDS)
    board.uid(f"steelyard-{name}").tags(["steelyard"]).link(others.tags(["steelyard"]))
    board.time("now-10m", "now").refresh("5s").tooltip(models.DashboardCursorSync.CROSSHAIR)
    for number, panel in enumerate([*figures, *graphs], 1):
        board.with_panel(panel.id(number).datasource(_SOURCE))
    content = json.loads(JSONEncoder().encode(board.build()))
    return json.dumps(content, indent=1, sort_keys=True, ensure_ascii=False) + "\n"
