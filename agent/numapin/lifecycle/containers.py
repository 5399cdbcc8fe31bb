"""The OCI hooks: a grant is set aside before the engine creates a container, and then taken up."""

import json
import os
from collections.abc import Sequence

from numapin.enforce.devices import move_into_namespace
from numapin.enforce.environment import as_it_runs, variables_of
from numapin.inputs.documents import Field, Source, parse_json
from numapin.integrations.oci import docker, runtime_spec
from numapin.integrations.oci.runtime_spec import RuntimeSpec
from numapin.lifecycle.claiming import current_claim, set_aside, take_up
from numapin.lifecycle.session import Opener, Session
from numapin.lifecycle.transition import end
from numapin.model.errors import BadInput, NumapinError
from numapin.model.request import Request
from numapin.workloads import container


def _with_grant(session: Session, document: Field, request: Request, folder: str) -> RuntimeSpec:
    earlier = session.ledger.get(request.name)
    if earlier and earlier.keep == folder and earlier.state == "active":  # a restart
        end(session, earlier, earlier.as_idle())
    held = set_aside(session, request, container.of_bundle(folder))
    variables = variables_of(session, held, as_it_runs(session, held))
    return runtime_spec.granted(document.value, variables, session.site.container_hook(held.name))


def _precreate(opened: Opener, document: Field, bundle: str) -> RuntimeSpec:
    try:
        request, _ = runtime_spec.annotated(document, os.path.basename(os.path.dirname(bundle)))
        with opened(request.is_tied) as session:
            return _with_grant(session, document, request, bundle)
    except NumapinError as error:
        return runtime_spec.refused(document.value, error.sentence)


def _docker_create(opened: Opener, document: Field, container_id: str) -> RuntimeSpec:
    """Replicas share their annotations, so all but the first add their id to the name."""
    if not runtime_spec.our_annotations(document).value:
        return dict(document.value)
    request, _ = runtime_spec.annotated(document, container_id)
    folder, replica = (
        docker.folder_of(document, container_id),
        f"{request.name[:100]}-{container_id[:12]}",
    )
    with opened(request.is_tied) as session:
        first = current_claim(session, request.name)
        is_anothers = first and first.keep != folder and first.kind == container.Container.name
        if is_anothers or session.ledger.get(replica):
            request = request._replace(name=replica)
        return _with_grant(session, document, request, folder)


def _create_runtime(opened: Opener, state: Field, name: str) -> None:
    keys = state.entries()
    if "pid" not in keys:
        raise state.error("no pid", "this hook takes a container's state, at createRuntime")
    pid = keys["pid"].integer(1)
    with opened(False) as session:
        placed = take_up(session, name, container.of_pid(session.host, pid)).claim
        if placed.placement.devices and runtime_spec.annotated(state, name).takes_interfaces:
            move_into_namespace(session.host, placed.placement, pid)


def answer_hook(opened: Opener, words: Sequence[str], folder: str, text: str) -> str:
    """From a hook's arguments, working folder and input, what it prints."""
    document = Field(parse_json(text), Source("container"))
    if list(words) == ["oci", "precreate"]:
        return json.dumps(_precreate(opened, document, folder))
    if len(words) == 2 and words[0] == "docker":
        return json.dumps(_docker_create(opened, document, words[1]))
    if len(words) != 2 or words[0] != "container":
        raise BadInput("unknown hook", "expected oci precreate, docker ID, or container NAME")
    _create_runtime(opened, document, words[1])
    return ""
