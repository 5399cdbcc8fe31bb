"""Runs under Placement's own Python: serve_placement.py CONFIG PORT."""

import sys
from wsgiref.simple_server import make_server

from oslo_config import cfg
from placement import conf, db_api, deploy

config = cfg.ConfigOpts()
conf.register_opts(config)
config([], default_config_files=[sys.argv[1]])
db_api.configure(config)
make_server("127.0.0.1", int(sys.argv[2]), deploy.loadapp(config)).serve_forever()
