"""Where another service is, and how to prove who we are."""

from typing import NamedTuple


class Endpoint(NamedTuple):
    url: str
    token: str = ""
    authority: str = ""  # these three are PEM
    certificate: str = ""
    key: str = ""
    server_name: str = ""  # to check the server's certificate against, in place of the URL's
