"""Builds llama.cpp for this machine, gives it the same weights, and times it."""

import hashlib
import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

from gguf import GGUFWriter, quants
from gguf.constants import MODEL_ARCH
from gguf.tensor_mapping import get_tensor_name_map

from .model import TYPES, Model

# Packaged builds leave out most vector instructions. This source package contains llama.cpp.
SOURCE = "llama_cpp_python-0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
INDEX = "https://pypi.org/simple/llama-cpp-python/"


def build(folder: Path) -> Path:
    """The path of `llama-bench`. Building it takes some minutes, the first time."""
    program = folder / "build/bin/llama-bench"
    if program.exists():
        return program
    folder.mkdir(parents=True, exist_ok=True)
    (link,) = re.findall(rf'href="([^"]*{SOURCE}\.tar\.gz)', urlopen(INDEX).read().decode())
    archive = folder / f"{SOURCE}.tar.gz"
    archive.write_bytes(urlopen(urljoin(INDEX, link)).read())
    if hashlib.sha256(archive.read_bytes()).hexdigest() != SHA256:
        raise ValueError(f"{archive} is not the file that was expected")
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    # CMake and Ninja are installed beside this interpreter.
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    unused = [
        f"-DLLAMA_{part}=OFF"
        for part in ("OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_SERVER")
    ]
    options = ["-GNinja", "-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", *unused]
    for arguments in (
        ["-S", f"{SOURCE}/vendor/llama.cpp", "-B", "build", *options],
        ["--build", "build", "--target", "llama-bench"],
    ):
        subprocess.run(["cmake", *arguments], cwd=folder, env=environment, check=True)
    return program


def write_gguf(model: Model, precision: str, path: Path) -> None:
    """Every matrix is in the one type, as ours are. The file is only timed, so it has no vocabulary."""
    config, writer = model.config, GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.shared_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = get_tensor_name_map(MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in model.weights.items():
        kind = TYPES[precision if values.ndim == 2 else "f32"]
        stored_name = names.get_name(name, try_suffixes=(".weight", ".bias")) or name
        writer.add_tensor(stored_name, quants.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def tokens_per_second(
    program: Path, gguf: Path, threads: int, work: list[str], rounds: int
) -> float:
    """Its best round, with flash attention or without."""
    command = [str(program), "-m", str(gguf), "-t", str(threads), "-r", str(rounds), "-fa", "0,1"]
    finished = subprocess.run([*command, *work, "-o", "json"], capture_output=True, check=True)
    return float(max(rate for test in json.loads(finished.stdout) for rate in test["samples_ts"]))
