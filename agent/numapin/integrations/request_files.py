"""Files that hold workloads: our own requests, and Kubernetes manifests among them."""

from collections.abc import Callable

from numapin.inputs.documents import Field, read_documents
from numapin.inputs.request import MAX_WORKLOADS, is_manifest, name_of, overlay
from numapin.model.errors import BadInput
from numapin.model.request import Request


def requests_in(
    documents: list[Field], remark: Callable[[str], None] = lambda _: None
) -> list[Request]:
    """Every workload in the documents, in order. LimitRanges apply to all of them."""
    documents = [item for document in documents for item in document.items()]
    manifests = [document for document in documents if is_manifest(document)]
    pods = None
    if manifests:
        from numapin.integrations.kubernetes.manifests import PodReader

        pods = PodReader(manifests)
    requests, copies = [], 0
    for document in documents:
        if pods and is_manifest(document):
            requests += pods.read(document, name_of(document))
        elif document.value:
            requests.append(overlay(Request(name_of(document)), document))
            copies += max(requests[-1].copies - 1, 0)
        if len(requests) + copies > MAX_WORKLOADS:
            raise document.error("too many workloads", f"the limit is {MAX_WORKLOADS}")
    if pods and pods.passed_over:
        remark(f"passed over, with no pod to plan: {', '.join(pods.passed_over)}")
    return requests


def read_requests(
    paths: list[str], remark: Callable[[str], None] = lambda _: None
) -> list[Request]:
    requests = requests_in([one for path in paths for one in read_documents(path)], remark)
    if not requests:
        raise BadInput(
            f"{', '.join(paths)}: no workload in here",
            "write a request (cpus = 2), or a manifest with containers",
        )
    return requests
