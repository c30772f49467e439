"""The program `generate` against Transformers, on small models with seeded weights in both kinds of file."""

import json
import struct
import subprocess

import gguf
import polyop
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
from test_models import PROGRAMS, pytestmark, result, run  # noqa: F401

PROMPT = "The 12 cats' café isn't open.\n\n  Why?"
TEMPLATE = (
    "{% for message in messages %}<s>{{ message['role'].upper() }}: {{ message['content'] }}</s>\n"
    "{% endfor %}{% if add_generation_prompt %}<s>ASSISTANT:{% endif %}"
)
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SETTINGS = {
    "llama": {"rope_parameters": LLAMA_3 | {"rope_theta": 100.0, "original_max_position_embeddings": 32}},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 32},
}


def byte_level_tokenizer(text=PROMPT, split=None, use_regex=True):
    """GPT-2's kind, trained on `text`. `split` comes before GPT-2's own splitting, or in its place."""
    tokenizer, bytes = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers.ByteLevel
    steps = [*filter(None, [split]), bytes(add_prefix_space=False, use_regex=use_regex)]
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(steps)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    settings = {"vocab_size": 270, "special_tokens": ["<s>", "</s>"], "initial_alphabet": bytes.alphabet()}
    tokenizer.train_from_iterator([text], tokenizers.trainers.BpeTrainer(**settings, show_progress=False))
    return tokenizer


TOKENIZER = byte_level_tokenizer()


def seeded(kind):
    """Its weights are exact in bf16."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    sizes |= {"vocab_size": 270, "num_hidden_layers": 2, "bos_token_id": 0, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(kind, **sizes, **SETTINGS[kind])
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.copy_((parameter + 0.15 * torch.randn_like(parameter)).bfloat16())
    return model


def as_folder(kind, folder, dtype=torch.bfloat16):
    seeded(kind).to(dtype).save_pretrained(folder, max_shard_size="100KB")
    TOKENIZER.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return folder


def add_byte_level(writer, tokenizer=TOKENIZER, pre="gpt-2"):
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([tokenizer.id_to_token(it) or f"<unused{it}>" for it in range(270)])
    writer.add_token_merges([" ".join(it) for it in json.loads(tokenizer.to_str())["model"]["merges"]])


def as_gguf(model, file, format="F16", extra=None, add_tokenizer=add_byte_level):
    """Writes it as llama.cpp's converter would, and leaves the model with the values that the file has."""
    config, kind = model.config, model.config.model_type
    writer, size = gguf.GGUFWriter(file, kind), model.model.layers[0].self_attn.head_dim
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(base := config.rope_parameters["rope_theta"])
    add_tokenizer(writer)
    writer.add_token_types([3, 3] + [1] * 268)
    writer.add_eos_token_id(1)
    writer.add_chat_template(TEMPLATE)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        stored = gguf.GGMLQuantizationType[format if parameter.dim() == 2 else "F32"]
        data = gguf.quantize(parameter.numpy(), stored).copy()
        parameter.copy_(torch.from_numpy(gguf.dequantize(data, stored).copy()))
        if kind == "llama" and ("q_proj" in name or "k_proj" in name):
            data = data.reshape(-1, 2, size // 2, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        writer.add_tensor(names.get_name(name, [".weight", ".bias"]), data, raw_dtype=stored)
    if kind == "llama":
        divisors = base ** (torch.arange(0, size, 2) / -size) / model.model.rotary_emb.inv_freq
        writer.add_tensor("rope_freqs.weight", divisors.numpy())
    if extra:
        writer.add_tensor(extra, torch.ones(64).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def logits_error(model, path, *options):
    """Over the norm of Transformers' logits."""
    file = path.parent / "logits.safetensors"
    done = run("generate", PROMPT, "--model", path, "--logits", file, *options)
    assert done.returncode == 0, done.stderr
    wanted = model(torch.tensor([TOKENIZER.encode(PROMPT).ids])).logits[0]
    return (safetensors.torch.load_file(file)["logits"] - wanted).norm() / wanted.norm()


@pytest.mark.parametrize("device", polyop.devices())
@pytest.mark.parametrize("kind", SETTINGS)
def test_the_logits_are_transformers(tmp_path, kind, device):
    model = seeded(kind)
    assert logits_error(model, as_folder(kind, tmp_path / "bf16"), "--device", device) < 1e-5
    assert logits_error(model, as_folder(kind, tmp_path / "f32", torch.float32), "--device", device) < 1e-5
    assert logits_error(model, as_gguf(model, tmp_path / "f16.gguf"), "--device", device) < 1e-5
    # Each of the 15 products in a row rounds its input to 8 bits.
    quantized = as_gguf(model, tmp_path / "q4.gguf", "Q4_0")
    assert logits_error(model, quantized, "--device", device, "--cache", "f16") < 0.05


def words_of_llama_3(digits):
    letters = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
    others = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    return tokenizers.pre_tokenizers.Split(tokenizers.Regex(f"{letters}|{digits}|{others}"), "isolated")


@pytest.mark.parametrize("pre", ["gpt-2", "smollm", "qwen2", "llama-bpe"])
def test_a_files_text_is_split_as_it_names(tmp_path, pre):
    text = "IT'S 11111,  (né)\n\n<s>11111 cats"
    splits = {
        "gpt-2": (None, True),
        "smollm": (tokenizers.pre_tokenizers.Digits(individual_digits=True), True),
        "qwen2": (words_of_llama_3(r"\p{N}"), False),
        "llama-bpe": (words_of_llama_3(r"\p{N}{1,3}"), False),
    }
    tokenizer = byte_level_tokenizer(text, *splits[pre])
    file = as_gguf(
        seeded("qwen2"), tmp_path / "m.gguf", add_tokenizer=lambda it: add_byte_level(it, tokenizer, pre)
    )
    assert result("generate", text, "--model", file, "--tokens", 1)["prompt"] == tokenizer.encode(text).ids


def test_sentence_piece_merges_by_score_and_falls_back_to_bytes(tmp_path):
    pieces = ["at", "ca", "▁c", "▁cat", "ts", "▁a", "▁", "a", "c", "s", "t", "z"]
    tokens = ["<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]

    def add_tokenizer(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(tokens)
        writer.add_token_scores([-float(rank) for rank in range(270)])
        writer.add_bos_token_id(0)

    file = as_gguf(seeded("qwen2"), tmp_path / "m.gguf", add_tokenizer=add_tokenizer)
    prompt = result("generate", "cats é", "--model", file, "--tokens", 1)["prompt"]
    assert [tokens[it] for it in prompt] == ["<s>", "▁cat", "s", "▁", "<0xC3>", "<0xA9>"]


def test_a_conversation_follows_the_template_and_keeps_its_cache(tmp_path):
    model, turns = seeded("qwen3"), ["The cats?", "Why?"]
    command = [
        PROGRAMS / "generate",
        "--model",
        as_gguf(model, tmp_path / "m.gguf"),
        "--tokens",
        "6",
        "--json",
    ]
    done = subprocess.run(
        [*command, "--system", "Purr."], input="\n".join(turns), capture_output=True, text=True
    )
    first, second = map(json.loads, done.stdout.splitlines())
    opening = "<s>SYSTEM: Purr.</s>\n<s>USER: The cats?</s>\n<s>ASSISTANT:"
    assert first["prompt"] == TOKENIZER.encode(opening).ids
    assert TOKENIZER.decode(second["prompt"], False).endswith("</s>\n<s>USER: Why?</s>\n<s>ASSISTANT:")
    for turn in (first, second):
        tokens = torch.tensor([turn["prompt"] + turn["tokens"]])
        assert model(tokens).logits[0, len(turn["prompt"]) - 1 : -1].argmax(1).tolist() == turn["tokens"]


def test_it_stops_at_any_end_token_and_a_seed_repeats_a_text(tmp_path):
    command = [
        "generate",
        PROMPT,
        "--model",
        as_folder("qwen2", tmp_path),
        "--temperature",
        2,
        "--top-p",
        0.9,
    ]
    tokens = result(*command, "--seed", 1)["tokens"]
    assert tokens == result(*command, "--seed", 1)["tokens"] != result(*command, "--seed", 2)["tokens"]
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, tokens[5]]}))
    assert result(*command, "--seed", 1)["tokens"] == tokens[: tokens.index(tokens[5]) + 1]
    assert set(result("generate", "--model", tmp_path, "--bench", "20,3")) == {"prompt", "generation"}


def complaint(model):
    done = run("generate", PROMPT, "--model", model)
    assert done.returncode == 1 and not done.stdout, done.stderr
    return done.stderr


def test_what_it_does_not_know_is_refused(tmp_path):
    extra = "blk.0.attn_q_norm.weight"
    assert f"the tensor {extra} is unknown" in complaint(
        as_gguf(seeded("llama"), tmp_path / "m.gguf", extra=extra)
    )
    config = json.loads((as_folder("qwen3", tmp_path) / "config.json").read_text())
    for change, words in [
        ({"model_type": "gemma"}, "the architecture is gemma"),
        ({"model_type": "llama"}, "self_attn.k_norm.weight is unknown"),
        ({"model_type": "qwen2"}, "have no blk.0.attn_q.bias"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "the rope scaling is yarn"),
        ({"num_key_value_heads": 1 << 20}, "but the model's sizes make it"),
    ]:
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        assert words in complaint(tmp_path)


def test_a_cut_or_lying_file_is_refused(tmp_path):
    file = as_gguf(seeded("llama"), tmp_path / "m.gguf", "Q8_0")
    whole = file.read_bytes()
    tokens, shape = (whole.index(key) + len(key) for key in (b"ggml.tokens", b"token_embd.weight"))
    # The counts of tensors and of keys, the lengths of a key and of an array, and a tensor's size and offset.
    claims = [8, 16, 24, tokens + 8, shape + 12, shape + 24]
    lies = [
        whole[:at] + struct.pack("<Q", size) + whole[at + 8 :] for at in claims for size in (1 << 24, 1 << 60)
    ]
    for content in [*lies, *(whole[:end] for end in (3, 100, shape, len(whole) - 40))]:
        file.write_bytes(content)
        assert "m.gguf is cut short or damaged" in complaint(file)
