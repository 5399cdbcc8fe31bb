"""A kubeconfig's current context: a token or a client certificate, as a kubelet has."""

import base64
import os

from numapin.inputs.documents import Field, read_documents, read_text
from numapin.model.endpoint import Endpoint
from numapin.model.errors import BadInput, quoted


def _named(top: dict[str, Field], kind: str, name: Field) -> dict[str, Field]:
    for entry in top[f"{kind}s"].items() if f"{kind}s" in top else ():
        keys = entry.entries()
        if kind in keys and "name" in keys and keys["name"].text() == name.text():
            return {key: one for key, one in keys[kind].entries().items() if one.value}
    raise name.error(
        f"no {kind} is named {quoted(name.value)}", "check it with kubectl config view"
    )


def _contents(keys: dict[str, Field], key: str) -> str:
    """Given in place, or as a path from the kubeconfig's own folder."""
    if data := keys.get(f"{key}-data"):
        try:
            return base64.b64decode("".join(data.text().split()), validate=True).decode()
        except ValueError:
            raise data.error("not base64", "copy it again, whole") from None
    if path := keys.get(key):
        folder = os.path.dirname(path.source.name)
        return path.parsed(lambda name: read_text(os.path.join(folder, name)))
    return ""


def read_kubeconfig(path: str) -> Endpoint:
    documents = read_documents(path)
    top = documents[0].entries() if documents else {}
    if "current-context" not in top:
        raise BadInput(f"{path}: no current-context", "give a kubeconfig, such as the kubelet's")
    context = _named(top, "context", top["current-context"])
    if not context.keys() >= {"cluster", "user"}:
        raise top["current-context"].error("this context lacks a cluster or a user", "add both")
    cluster, user = (_named(top, kind, context[kind]) for kind in ("cluster", "user"))
    if "server" not in cluster:
        raise context["cluster"].error("this cluster has no server", "add its URL")
    if plugin := user.get("exec") or user.get("auth-provider"):
        raise plugin.error("plugins are not run", "use a token or a client certificate")
    return Endpoint(
        cluster["server"].text(),
        user["token"].text() if "token" in user else _contents(user, "tokenFile").strip(),
        _contents(cluster, "certificate-authority"),
        _contents(user, "client-certificate"),
        _contents(user, "client-key"),
        cluster["tls-server-name"].text() if "tls-server-name" in cluster else "",
    )
