"""Asking a deployment's Prometheus what Grafana would ask it."""

import json
import math
import time
from urllib.parse import urlencode, urlsplit

import yaml

from tests.deploy.images import ROOT

GRAFANA = ROOT / "monitoring" / "grafana"


class Watcher:
    """It asks from Grafana's place in the network, at the address of Grafana's data source."""

    def __init__(self, host, names):
        settings = yaml.safe_load((GRAFANA / "datasources" / "prometheus.yml").read_text())
        (self.source,) = settings["datasources"]
        url = urlsplit(self.source["url"])
        self._host, self._address = host, (names[url.hostname], url.port)

    def now(self, query):
        """Values by instance. There are none until Prometheus is up."""
        try:
            found = self._ask("query", query=query)
        except (OSError, json.JSONDecodeError):
            return {}
        return {series["metric"].get("instance"): float(series["value"][1]) for series in found}

    def history(self, query):
        now = time.time()
        found = self._ask("query_range", query=query, start=now - 600, end=now, step=1)
        return [[float(value) for _, value in series["values"]] for series in found]

    def empty_queries(self, dashboard, silo=".+"):
        empty = []
        panels = json.loads((GRAFANA / "dashboards" / f"{dashboard}.json").read_text())["panels"]
        assert len(panels) >= 12
        for panel in panels:
            assert panel["datasource"]["uid"] == self.source["uid"] and panel["targets"]
            for target in panel["targets"]:
                query = target["expr"].replace("$silo", silo)
                lines = [self.now(query).values()] if target["instant"] else self.history(query)
                values = [value for line in lines for value in line]
                if not values or not all(map(math.isfinite, values)):
                    empty.append(f"{panel['title']}: {query}")
        return empty

    def silos(self):
        return self._data("label/silo/values", **{"match[]": "steelyard_epsilon_spent"})

    def rules(self):
        return [rule for group in self._data("rules")["groups"] for rule in group["rules"]]

    def _ask(self, endpoint, **parameters):
        return self._data(endpoint, **parameters)["result"]

    def _data(self, endpoint, **parameters):
        path = f"/api/v1/{endpoint}?{urlencode(parameters)}"
        answer = json.loads(self._host.get(*self._address, path))
        assert answer["status"] == "success", answer
        return answer["data"]
