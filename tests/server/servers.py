"""Servers on a free port of 127.0.0.1."""

import re
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import openai
import uvicorn

from seqtrain.inference.files import GivenFiles
from seqtrain.inference.loading import load_systems, open_runner
from seqtrain.server import app
from seqtrain.server.catalogue import opened
from seqtrain.server.metrics import Counters
from tests.support import start

LANGUAGES = ["data.source_language=en", "data.target_language=de"]


@contextmanager
def in_this_process(folders, *keys, key=b""):
    loaded = load_systems([[folder] for folder in folders], keys, GivenFiles(None, []), False)
    metrics = Counters()
    runners = dict(zip(folders, map(open_runner, loaded), strict=True))
    with opened(runners, metrics) as catalogue, app.listen("127.0.0.1", 0) as listener:
        server = uvicorn.Server(app.settings(app.build_app(catalogue, metrics, key)))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with clients(listener.getsockname()[1]) as running:
                running.catalogue = catalogue
                yield running
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def clients(port):
    url = f"http://127.0.0.1:{port}"
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        yield SimpleNamespace(url=url, port=port, http=http, openai=client)


@contextmanager
def as_a_command(*arguments, env=None):
    process = start("serve", *arguments, "--port=0", env=env)
    try:
        lines = (re.search(r"serving on \S+:(\d+)", line) for line in process.stderr)
        with clients(int(next(filter(None, lines))[1])) as running:
            running.process = process
            yield running
    finally:
        process.kill()
