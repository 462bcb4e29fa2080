"""Sentence embeddings on the CPU, with ONNX Runtime and no torch: `embedder(texts) -> vectors`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from chatkeep.errors import ConfigError, InvalidInputError
from chatkeep.models.loading import Source, library, loading, model_file, tokenizer_from
from chatkeep.plugins import unknown_name
from chatkeep.store.urls import as_count

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# Bounds the memory of one run, which grows with the batch and the square of its length.
_TOKENS_PER_RUN = 2048
# Text beyond this many characters for each token is cut off before it is tokenized.
_CHARACTERS_PER_TOKEN = 64
_POOLINGS = ("mean", "cls")


class OnnxEmbedder:
    """Embeds with a hub model or a folder that has `tokenizer.json` and an ONNX file.

    Vectors have length 1. Only a text's first `max_tokens` tokens count.
    """

    def __init__(
        self,
        model: Source = "Xenova/all-MiniLM-L6-v2",
        *,
        revision: str | None = None,
        file: str = "onnx/model.onnx",
        pooling: Literal["mean", "cls"] = "mean",
        max_tokens: int = 256,
    ) -> None:
        self._numpy, onnxruntime, _ = (
            library(name, "OnnxEmbedder", "embeddings")
            for name in ("numpy", "onnxruntime", "tokenizers")
        )
        if pooling not in _POOLINGS:
            raise unknown_name("pooling", pooling, _POOLINGS)
        self._pooling = pooling
        self._max_tokens = as_count("max_tokens", max_tokens, minimum=4)
        with loading(model):
            definition = model_file(model, "tokenizer.json", revision).read_bytes()
            self._tokenizer = tokenizer_from(definition, self._max_tokens)
            onnxruntime.disable_telemetry_events()
            options = onnxruntime.SessionOptions()
            # Idle threads would otherwise spin, on cores that the application needs.
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            self._session = onnxruntime.InferenceSession(
                model_file(model, file, revision), options, providers=["CPUExecutionProvider"]
            )
            self._inputs = [given.name for given in self._session.get_inputs()]
            # The longest input, so that a model that cannot take it fails now.
            self.dimensions: int = self._run(self._tokenize(["a " * self._max_tokens])).shape[1]

    def __call__(self, texts: Iterable[str]) -> "NDArray[np.float32]":
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            raise InvalidInputError(f"texts must be a list of str, not {type(texts).__name__}")
        rows = self._tokenize(texts)
        vectors: NDArray[np.float32] = self._numpy.empty((len(rows), self.dimensions), "float32")
        # Texts of like length share a run, so that little of it is padding.
        order = sorted(range(len(rows)), key=lambda at: -len(rows[at]))
        done = 0
        while done < len(order):
            batch = order[done : done + max(1, _TOKENS_PER_RUN // max(1, len(rows[order[done]])))]
            vectors[batch] = self._run([rows[at] for at in batch])
            done += len(batch)
        return vectors

    def _tokenize(self, texts: Iterable[str]) -> list[list[int]]:
        rows = []
        for text in texts:
            if not isinstance(text, str):
                raise InvalidInputError(
                    f"texts must be a list of str, not of {type(text).__name__}"
                )
            start = text[: self._max_tokens * _CHARACTERS_PER_TOKEN].encode(errors="replace")
            rows.append(self._tokenizer.encode(start.decode()).ids)
        return rows

    def _run(self, rows: list[list[int]]) -> Any:
        numpy = self._numpy
        ids, mask, types = numpy.zeros((3, len(rows), max(1, *map(len, rows))), "int64")
        for at, row in enumerate(rows):
            ids[at, : len(row)], mask[at, : len(row)] = row, 1
        known = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        if unknown := set(self._inputs) - set(known):
            raise ConfigError(
                f"the model is no text encoder: it wants {', '.join(sorted(unknown))}"
            )
        states = self._session.run(None, {name: known[name] for name in self._inputs})[0]
        if states.ndim == 3:  # otherwise the model has pooled them itself
            states = states[:, 0] if self._pooling == "cls" else (states * mask[..., None]).sum(1)
        return states / numpy.linalg.norm(states, axis=1, keepdims=True).clip(1e-12)
