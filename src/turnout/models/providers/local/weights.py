"""Find a model's weights, and convert `.safetensors` ones to the GGUF file that llama.cpp reads."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import huggingface_hub as hub
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from huggingface_hub.errors import DryRunError
from huggingface_hub.utils.tqdm import tqdm

from turnout.errors import SetupError
from turnout.models.messages import Json
from turnout.models.providers.local import q4k

EXAMPLE = "local:HuggingFaceTB/SmolLM3-3B"
USE_GGUF = "Name a GGUF build of it, as in local:OWNER/REPOSITORY/FILE.gguf"
# Below this size a model loses too much at 4 bits, and 8 bits take little memory anyway.
FOUR_BITS_FROM = 2_500_000_000
_ROWS_AT_ONCE = 64  # few enough to stay in the CPU's cache
_Type = gguf.GGMLQuantizationType

_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "smollm3": gguf.MODEL_ARCH.SMOLLM3,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
# llama.cpp knows each way of splitting text by a name. The keys are what tells them apart.
_SPLITTERS = {r"\\p{N}{1,3}| ?": "smaug-bpe", r"\\p{N}| ?": "qwen2", '"Digits"': "smollm"}


def gguf_file(name: str, found: Path, quantization: str) -> Path:
    """The file to load. A conversion is made once, and kept in the Hugging Face cache."""
    if found.is_file():
        return found
    files = sorted(found.glob("*.safetensors"))
    if not files:
        raise SetupError(
            f"local:{name} has no .safetensors weights. Name a model that has, such as {EXAMPLE}, "
            "or a GGUF file, as in local:OWNER/REPOSITORY/FILE.gguf."
        )
    sources = [*files, *sorted(found.glob("*.json")), *found.glob("*.jinja")]
    state = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in sources]
    key = hashlib.sha256(repr((state, quantization)).encode()).hexdigest()[:16]
    target = hub.cached_assets_path("turnout", "gguf") / f"{Path(name).name}-{key}.gguf"
    if not target.exists():
        print(f"Converting {name}, which is needed only once ...", file=sys.stderr, flush=True)
        draft = target.with_suffix(f".{os.getpid()}")
        try:
            _convert(found, files, quantization, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    return target


def fetch(name: str) -> Path:
    """The model's folder or GGUF file: the user's own, or one from Hugging Face."""
    if (path := Path(name).expanduser()).exists():
        return path
    try:
        if name.endswith(".gguf"):
            owner, repository, file = name.split("/", 2)
            return Path(hub.hf_hub_download(f"{owner}/{repository}", file))
        return _snapshot(name)
    except Exception as error:
        raise SetupError(
            f"local:{name} is neither a folder nor a model that could be downloaded from Hugging "
            f"Face ({' '.join(str(error).split())[:240]}). Check the name, as in {EXAMPLE}, and "
            "the network. A gated model needs HF_TOKEN."
        ) from None


class _NoProgress(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]


def _snapshot(name: str) -> Path:
    """A repository's folder. The hub would show progress even if every file is in its cache."""
    # The folders of a repository hold other formats, often many gigabytes of them.
    wanted = ["*.safetensors", "*.json", "*.jinja"]
    download: Callable[..., Any] = partial(
        hub.snapshot_download, name, allow_patterns=wanted, ignore_patterns="*/*"
    )
    try:
        cached = not any(f.will_download for f in download(dry_run=True, tqdm_class=_NoProgress))
    except DryRunError:  # the real call finds the files in the cache, or says what is wrong
        cached = False
    return Path(download(tqdm_class=_NoProgress if cached else None))


def bytes_per_token(found: Path) -> int:
    """The memory that a token of context takes: a key and a value in each layer, at 16 bits."""
    if found.is_file():  # a GGUF file's header is slow to read, so assume a large model's figure
        return 200_000
    config = json.loads((found / "config.json").read_bytes())
    return int(4 * config["num_hidden_layers"] * _key_heads(config) * _head_size(config))


def _key_heads(config: Json) -> int:
    return int(config.get("num_key_value_heads") or config["num_attention_heads"])


def _head_size(config: Json) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _convert(folder: Path, files: list[Path], quantization: str, target: Path) -> None:
    specials = gguf.SpecialVocab(folder, load_merges=True)
    if not specials.chat_template:
        raise ValueError(f"it has no chat template. Use an instruction-tuned one, as {EXAMPLE}")
    config = json.loads((folder / "config.json").read_bytes())
    scaling = config.get("rope_scaling") or config.get("rope_parameters") or {}
    architecture = _ARCHITECTURES.get(config.get("model_type"))
    if (
        architecture is None
        or scaling.get("rope_type", scaling.get("type", "default")) != "default"
    ):
        raise ValueError(f"Turnout cannot convert this kind of model. {USE_GGUF}")
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    _describe(writer, {**scaling, **config})
    _add_tokens(writer, json.loads((folder / "tokenizer.json").read_bytes()), config["vocab_size"])
    specials.add_to_gguf(writer, quiet=True)

    tensors = {name: t for file in files for name, t in SafetensorsLocal(file).tensors.items()}
    small = sum(np.prod(tensor.shape) for tensor in tensors.values()) < FOUR_BITS_FROM
    usual = getattr(_Type, quantization or ("Q8_0" if small else "Q4_K"))
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    planned = []
    for source, tensor in tensors.items():
        if not (name := names.get_name(source, try_suffixes=(".weight", ".bias"))):
            raise ValueError(f"Turnout cannot convert its weights {source}. {USE_GGUF}")
        kind = _type_for(name, tensor, usual)
        size = int(np.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind)))
        writer.add_tensor_info(name, tensor.shape, np.dtype("float32"), size, kind)
        planned.append((tensor, kind, _row_order(name, config)))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for tensor, kind, reorder in planned:
        writer.write_tensor_data(_quantized(tensor, kind, reorder))
    writer.close()


def _describe(writer: gguf.GGUFWriter, config: Json) -> None:
    head_size = _head_size(config)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(_key_heads(config))
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config.get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tokens(writer: gguf.GGUFWriter, tokenizer: Json, count: int) -> None:
    splitting = json.dumps(tokenizer.get("pre_tokenizer"))
    splitter = next((name for sign, name in _SPLITTERS.items() if sign in splitting), None)
    if splitter is None or '"ByteLevel"' not in splitting:
        raise ValueError(f"Turnout cannot convert its tokenizer. {USE_GGUF}")
    kinds = gguf.TokenType
    tokens = [(f"[PAD{number}]", kinds.UNUSED) for number in range(count)]
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number] = (text, kinds.NORMAL)
    for added in tokenizer.get("added_tokens", ()):
        kind = kinds.CONTROL if added["special"] else kinds.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    writer.add_tokenizer_model("gpt2")  # llama.cpp's name for any byte-level BPE
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])


def _type_for(name: str, tensor: LocalTensor, usual: _Type) -> _Type:
    if len(tensor.shape) == 1 or usual == _Type.F32:
        return _Type.F32
    # The layer that picks the next token suffers most from rounding.
    wanted = _Type.Q8_0 if name.startswith(("token_embd", "output")) else usual
    # A row must be a whole number of the type's blocks.
    kinds = (wanted, _Type.Q8_0, _Type.F32)
    return next(kind for kind in kinds if not tensor.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0])


def _row_order(name: str, config: Json) -> Callable[[Any], Any]:
    """For Llama and its kin, llama.cpp rotates neighbouring rows of a head, and not its halves."""
    heads = _key_heads(config) if ".attn_k." in name else config["num_attention_heads"]
    if config["model_type"].startswith("qwen") or not (".attn_q." in name or ".attn_k." in name):
        return lambda rows: rows
    return lambda rows: (
        rows.reshape(heads, 2, -1, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)
    )


def _quantized(tensor: LocalTensor, kind: _Type, reorder: Callable[[Any], Any]) -> Any:
    stored = getattr(_Type, tensor.dtype)
    rows = reorder(np.asarray(tensor.mmap_bytes()).reshape(tensor.shape[0], -1))
    parts = (rows[first : first + _ROWS_AT_ONCE] for first in range(0, len(rows), _ROWS_AT_ONCE))
    rounded = q4k.quantize if kind == _Type.Q4_K else partial(gguf.quantize, qtype=kind)
    return np.concatenate([rounded(gguf.dequantize(part, stored)) for part in parts])
