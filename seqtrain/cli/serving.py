"""The command `serve`."""

from pathlib import Path

from seqtrain.cli.inference import load
from seqtrain.cli.shell import Parser
from seqtrain.data.config import LANGUAGE_KEYS
from seqtrain.errors import import_extra

_KEYS = (
    "decode", "batch.valid_tokens", "parallel.device", "parallel.precision", "data.encoding",
    *LANGUAGE_KEYS,
)  # fmt: skip
_LIBRARIES = ("fastapi", "uvicorn", "python_multipart", "prometheus_client")


def serve(arguments: list[str]) -> None:
    """Serve models over HTTP: LibreTranslate's API, OpenAI's API, and a page for a browser."""
    parser = Parser(prog="seqtrain serve", description=serve.__doc__)
    parser.add_argument(
        "runs", nargs="+", metavar="RUN",
        help="a run, a model folder, a translator's export to CTranslate2, or a Hugging Face "
        f"model. Keys may follow as key=value: {', '.join(_KEYS)}, and model.* for a Hugging "
        "Face model",
    )  # fmt: skip
    parser.add_argument(
        "--host", default="127.0.0.1", help="any other needs a key in SEQTRAIN_API_KEY"
    )
    parser.add_argument("--port", type=int, default=5000, help="default: 5000; 0 for any free one")
    parser.add_trust()
    options = parser.parse_intermixed_args(arguments)
    keys = [word for word in options.runs if "=" in word and not Path(word).exists()]
    folders = [Path(word) for word in options.runs if word not in keys]
    if not folders:
        parser.error("give at least one RUN")
    for library in _LIBRARIES:
        import_extra(library, "seqtrain serve", "serve")
    from seqtrain.inference.files import GivenFiles
    from seqtrain.inference.loading import open_runner
    from seqtrain.server import app

    with app.listen(options.host, options.port) as listener:
        systems = [[folder] for folder in folders]
        loaded = load(systems, keys, GivenFiles(None, []), options.trust, _KEYS)
        app.serve(dict(zip(folders, map(open_runner, loaded), strict=True)), listener)
