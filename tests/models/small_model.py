# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf", "huggingface-hub", "numpy", "safetensors"]
# ///
"""Makes the model file for test_real_model.py, unless it is there already.

    export FLOWC_TEST_GGUF=~/.cache/flowc/smollm2-135m.gguf
    uv run --script tests/models/small_model.py "$FLOWC_TEST_GGUF"

The weights are Hugging Face's SmolLM2-135M-Instruct (Apache 2.0), written as llama.cpp reads them.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def fetch(name):
    return Path(hf_hub_download(REPOSITORY, name)).read_bytes()


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, config):
    tokenizer = json.loads(fetch("tokenizer.json"))
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens, kinds = sorted(vocabulary, key=vocabulary.get), gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads(fetch("tokenizer_config.json"))["chat_template"])


def add_weights(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    for name, stored in sorted(safetensors.deserialize(fetch("model.safetensors"))):
        assert stored["dtype"] == "BF16"  # the upper half of a float32
        bits = np.frombuffer(stored["data"], "<u2").astype(np.uint32) << 16
        weights = bits.view(np.float32).reshape(stored["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head, where these weights pair its halves.
            halves = weights.reshape(-1, 2, head // 2, weights.shape[1])
            weights = halves.transpose(0, 2, 1, 3).reshape(weights.shape)
        precision = np.float16 if weights.ndim == 2 else np.float32
        writer.add_tensor(names.get_name(name, [".weight"]), weights.astype(precision))


def main(target):
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    config, unfinished = json.loads(fetch("config.json")), target.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    for add in (add_shape, add_tokenizer, add_weights):
        add(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
