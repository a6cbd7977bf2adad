"""Train a click model on shards, and score raw rows with it over HTTP on loopback.

    shardmill ctr train.txt --recipe criteo --out shards
    python examples/scoring_server.py train shards model.npz
    python examples/scoring_server.py serve shards model.npz --port 8000

POST {"candidates": [{...}, ...], "context": {...}} to /score. The model is a logistic regression
with a weight for each id. Starlette and uvicorn are installed with shardmill.
"""

import argparse

import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

import shardmill

PACKS = ["dense_feature", "sparse_feature"]
MOST_BYTES = 4 << 20
LEARNING_RATE = 0.03


def ids_of(features: dict[str, np.ndarray]) -> np.ndarray:
    return np.hstack([features[name] for name in PACKS])


def predict(weights: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-weights[ids].sum(axis=1)))


def train(shards: str, model: str) -> None:
    """One epoch of Adagrad."""
    dataset = shardmill.load(shards)
    weights = np.zeros(dataset.embedding_sizes["all"])
    squares = np.full_like(weights, 1e-8)
    for batch in dataset.loader("train", 256, shuffle=True):
        ids = ids_of(batch)
        errors = predict(weights, ids) - batch["label"].ravel()
        used, places = np.unique(ids.ravel(), return_inverse=True)
        gradient = np.bincount(places, errors.repeat(ids.shape[1]))
        squares[used] += gradient**2
        weights[used] -= LEARNING_RATE * gradient / np.sqrt(squares[used])
    np.savez(model, weights=weights, publication=dataset.publication)


def application(shards: str, model: str) -> Starlette:
    transformer = shardmill.load(shards).transformer(on_bad="missing")
    with np.load(model) as stored:
        weights, trained_on = stored["weights"], int(stored["publication"])
    if trained_on != transformer.publication:
        raise SystemExit(f"{model} was trained on another publication of {shards}. Train it again.")

    # Scoring is quicker than a hand-over to a thread would be, so it runs in the event loop.
    async def score(request: Request) -> JSONResponse:
        length = request.headers.get("content-length")
        if length is None or int(length) > MOST_BYTES:
            return JSONResponse({"error": f"Send a length of at most {MOST_BYTES} bytes."}, 413)
        try:
            body = await request.json()
            candidates, context = body["candidates"], body.get("context")
        except (ValueError, LookupError, TypeError):
            return JSONResponse({"error": "Send a JSON object that has `candidates`."}, 400)
        bad = []
        try:
            features = transformer(candidates, context=context, report=bad.append)
        except shardmill.BadInput as error:
            return JSONResponse({"error": str(error)}, 400)
        scores = predict(weights, ids_of(features))
        places = [{"part": each.part, "row": each.row, "column": each.column} for each in bad]
        return JSONResponse({"scores": scores.tolist(), "bad_values": places})

    return Starlette(routes=[Route("/score", score, methods=["POST"])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["train", "serve"])
    parser.add_argument("shards", help="an output of the `criteo` recipe")
    parser.add_argument("model", help="the .npz file of weights")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    options = parser.parse_args()
    if options.command == "train":
        train(options.shards, options.model)
    else:
        app = application(options.shards, options.model)
        uvicorn.run(app, host="127.0.0.1", port=options.port, access_log=False)


if __name__ == "__main__":
    main()
