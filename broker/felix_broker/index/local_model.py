"""The program that turns texts into vectors on this machine, with a sentence model in ONNX form."""

import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from tokenizers import Tokenizer, Truncation

from felix_broker.index import pipe

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_TOKENS = 256


def _file(model: str, *names: str) -> str:
    """The first of these that the folder or the Hugging Face repository has. What is cached is not asked for again."""
    for cached_only in (True, False):
        for name in names:
            try:
                if not Path(model).is_dir():
                    return str(hf_hub_download(model, name, local_files_only=cached_only))
            except EntryNotFoundError:
                continue
            if (path := Path(model, name)).is_file():
                return str(path)
    raise FileNotFoundError(f"{model} has no {' or '.join(names)}, or cannot be downloaded")


@cache
def _load(model: str) -> tuple[Any, Any]:
    options = onnxruntime.SessionOptions()
    # The other cores are the broker's.
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(_file(model, *_WEIGHTS), options, providers=["CPUExecutionProvider"])
    return Tokenizer.from_file(_file(model, "tokenizer.json")).compile(), session


def _embed(text: str) -> list[float]:
    """One at a time: in a quantized model, a text's vector would depend on the others in its batch."""
    tokenizer, session = _load(sys.argv[1])
    ids = np.array([tokenizer.encode(text, padding=None, truncation=Truncation(max_length=_TOKENS)).ids], np.int64)
    given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    [output] = session.run(None, {each.name: given[each.name] for each in session.get_inputs()})[0]
    return list((output.mean(axis=0) if output.ndim > 1 else output).tolist())


if __name__ == "__main__":
    pipe.serve(lambda *texts: list(map(_embed, texts)))
