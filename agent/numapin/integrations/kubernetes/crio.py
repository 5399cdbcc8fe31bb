"""CRI-O's annotations for low latency, as the keys of a request. Our own annotations win."""

from collections.abc import Iterator

from numapin.inputs.documents import Field, fold

OFF, ON = ("disable", "true"), ("enable", "false")  # "true" and "false" are its older words


def _wake_latency(field: Field) -> Iterator[tuple[str, Field]]:
    word, colon, microseconds = field.text().partition(":")
    if colon and fold(word) == "maxlatency":
        yield "wake-latency", field._replace(value=f"{microseconds}us")
    elif field.choice(("enable", "disable", "max_latency:N")) == "disable":
        yield "wake-latency", field._replace(value="0us")


def settings(annotations: Field, container: str | None = None) -> Iterator[tuple[str, Field]]:
    """With no `container`, cpu-shared counts if it is on for any.

    Those for quotas and interrupts ask for what every exclusive grant has.
    """
    for key, field in annotations.entries().items():
        name, _, subject = key.partition("/")
        if name == "cpu-load-balancing.crio.io" and field.choice((*OFF, *ON)) in OFF:
            yield "partition", field._replace(value="isolated")
        elif name == "cpu-c-states.crio.io":
            yield from _wake_latency(field)
        elif name == "cpu-freq-governor.crio.io":
            yield "governor", field
        elif (
            name == "cpu-shared.crio.io"
            and container in (None, subject)
            and fold(field.text()) == "enable"
        ):
            yield "shared-cpus", field._replace(value=True)
