"""python -m model_server MODEL PORT prints its address, and serves until its input ends."""

import sys
from importlib import import_module

from model_server import ModelServer

model, port = sys.argv[1:]
try:
    print(ModelServer(import_module(f"model_server.{model}").answer, int(port)).url, flush=True)
except ModuleNotFoundError as error:
    print(f'{error}. Run `pip install ".[llm]"`.')
except OSError as error:
    print(f"{error}. It needs its model, and port {port} to be free.")
else:
    sys.stdin.read()
