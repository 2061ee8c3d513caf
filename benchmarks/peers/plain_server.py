"""The usual hand-written service: FastAPI and Pydantic around ONNX Runtime, in the same uvicorn.

python -m benchmarks.peers.plain_server MODEL.onnx PORT
"""

import sys

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel


class Rows(BaseModel):
    rows: list[dict[str, float | str | None]]


class Answers(BaseModel):
    predictions: list[str]
    probabilities: list[list[float]]


def create_app(path: str) -> FastAPI:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, app = onnxruntime.InferenceSession(path, options), FastAPI()
    types = {"tensor(string)": object, "tensor(float)": np.float32, "tensor(double)": np.float64}
    inputs = {x.name: types[x.type] for x in session.get_inputs()}

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.post("/predict")
    async def predict(body: Rows) -> Answers:  # on the event loop, which is quickest for a small model
        feeds = {name: np.array([[row[name]] for row in body.rows], dtype) for name, dtype in inputs.items()}
        predictions, probabilities = session.run(["prediction", "probabilities"], feeds)
        return Answers(predictions=predictions.ravel().tolist(), probabilities=probabilities.tolist())

    return app


if __name__ == "__main__":
    uvicorn.run(create_app(sys.argv[1]), port=int(sys.argv[2]), log_level="error", access_log=False)
