"""A model's folder, and the forward pass in NumPy that our logits are checked against."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (It teaches NumPy bfloat16, which safetensors then loads.)
import numpy as np
from gguf import GGMLQuantizationType, quants
from numpy.typing import NDArray
from safetensors.numpy import load_file

Array = NDArray[Any]

TYPES = {
    "f32": GGMLQuantizationType.F32,
    "bf16": GGMLQuantizationType.BF16,
    "q8": GGMLQuantizationType.Q8_0,
    "q4": GGMLQuantizationType.Q4_0,
}


def rounded(values: Array, precision: str) -> Array:
    """What is left of `values` once the `gguf` package has stored them."""
    kind = TYPES[precision]
    return quants.dequantize(quants.quantize(values.astype(np.float32), kind), kind)


class Model:
    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        self.weights = {
            name: values.astype(np.float32)
            for file in sorted(folder.glob("*.safetensors"))
            for name, values in load_file(file).items()
        }
        self.heads = self.config["num_attention_heads"]
        self.shared_heads = self.config["num_key_value_heads"]
        self.head_size = self.config["hidden_size"] // self.heads

    def logits(self, tokens: list[int], precision: str, rounds_activations: bool) -> Array:
        """The logits after each token, computed in float64."""

        def matrix(name: str) -> Array:
            return rounded(self.weights[f"{name}.weight"], precision).astype(np.float64)

        def linear(name: str, x: Array) -> Array:
            product: Array = (rounded(x, "q8") if rounds_activations else x) @ matrix(name).T
            return product

        x = matrix("model.embed_tokens")[tokens]
        for layer in range(self.config["num_hidden_layers"]):
            prefix = f"model.layers.{layer}."
            x = x + self._attention(prefix, self._normed(prefix + "input_layernorm", x), linear)
            normed = self._normed(prefix + "post_attention_layernorm", x)
            gate, up = (linear(f"{prefix}mlp.{part}_proj", normed) for part in ("gate", "up"))
            x = x + linear(prefix + "mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
        head = "model.embed_tokens" if self.config["tie_word_embeddings"] else "lm_head"
        return linear(head, self._normed("model.norm", x))

    def _normed(self, name: str, x: Array) -> Array:
        mean_square = (x * x).mean(axis=-1, keepdims=True) + self.config["rms_norm_eps"]
        normed: Array = x / np.sqrt(mean_square) * self.weights[f"{name}.weight"]
        return normed

    def _attention(self, prefix: str, x: Array, linear: Callable[[str, Array], Array]) -> Array:
        count, half = len(x), self.head_size // 2
        turns = np.exp(
            1j * np.outer(range(count), self.config["rope_theta"] ** -(np.arange(half) / half))
        )

        def heads(part: str) -> Array:
            split = linear(f"{prefix}self_attn.{part}_proj", x).reshape(count, -1, self.head_size)
            return np.repeat(split, self.heads // split.shape[1], axis=1).transpose(1, 0, 2)

        query, key = ((h[..., :half] + 1j * h[..., half:]) * turns for h in map(heads, "qk"))
        scores = (query @ key.conj().transpose(0, 2, 1)).real / np.sqrt(self.head_size)
        scores = np.where(np.tri(count, dtype=bool), scores, -np.inf)
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = (shares / shares.sum(axis=-1, keepdims=True)) @ heads("v")
        return linear(prefix + "self_attn.o_proj", mixed.transpose(1, 0, 2).reshape(count, -1))
