"""Runs the command line as an ordinary user, who has only the chart's role and ``edit``."""

import json
from contextlib import contextmanager

from tests.cluster.harness import GPUSHARE
from tests.cluster.many_nodes import render_chart

_GROUP = {"kind": "Group", "name": "system:serviceaccounts"}


@contextmanager
def users_bound(api):
    """As if the chart's value ``users`` named all service accounts."""
    chart = render_chart("--namespace=gpushare", f"--set-json=users={json.dumps([_GROUP])}")
    api.create(chart["ClusterRoleBinding", "gpushare-user"])
    api.create(chart["RoleBinding", "gpushare-user"], "gpushare")
    try:
        yield
    finally:
        api.delete("ClusterRoleBinding", "gpushare-user")
        api.delete("RoleBinding", "gpushare-user", "gpushare")


def user_token(namespace):
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"}
    subject = {"kind": "ServiceAccount", "name": "default", "namespace": namespace.name}
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding"}
    namespace.create(head | {"metadata": {"name": "edit"}, "roleRef": role, "subjects": [subject]})
    path = namespace.api.path("ServiceAccount", "default/token", namespace.name)
    return namespace.api.request("POST", path, {"spec": {}}).checked().json()["status"]["token"]


def context_of(plane, token=None):
    """The cluster and user of a kubeconfig: the administrator, unless there is a token."""
    config = json.loads(plane.kubeconfig.read_text())
    user = {"token": token} if token else config["users"][0]["user"]
    return config["clusters"][0]["cluster"], user


class User:
    """Has a kubeconfig with these contexts. The first is current."""

    def __init__(self, cluster, folder, namespace, **contexts):
        self._cluster = cluster
        config = {
            "current-context": next(iter(contexts)),
            "clusters": [{"name": name, "cluster": c} for name, (c, _) in contexts.items()],
            "users": [{"name": name, "user": user} for name, (_, user) in contexts.items()],
            "contexts": [
                {"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}
                for name in contexts
            ],
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        self._settings = [f"KUBECONFIG={folder}/kubeconfig", f"XDG_CACHE_HOME={folder}"]

    def run(self, *arguments, check=True):
        done = self._cluster.run("env", *self._settings, *GPUSHARE, *arguments, check=check)
        print("$ gpushare", *arguments, f"\n{done.stdout}{done.stderr}")
        return done

    def json(self, command, *arguments, check=True):
        return json.loads(self.run(command, "-o", "json", *arguments, check=check).stdout)


@contextmanager
def policy(api, kind, name, **spec):
    head = {"apiVersion": "gpushare.io/v1alpha1", "kind": kind}
    api.create(head | {"metadata": {"name": name}, "spec": spec})
    try:
        yield
    finally:
        api.delete(kind, name)
