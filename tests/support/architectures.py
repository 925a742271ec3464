"""A tiny model of any architecture, whatever it calls its sizes."""

import dataclasses

import torch
import transformers

from tests.support import tiny

_MOST_PARAMETERS = 5_000_000
_SIZES = {
    len(tiny.VOCABULARY): "vocab_size entity_vocab_size pronunciation_vocab_size shape_vocab_size",
    64: "max_position_embeddings n_positions max_seq_len original_max_position_embeddings num_hash_buckets",
    32: """hidden_size d_model n_embd dim emb_dim embedding_size pooler_hidden_size word_embed_proj_dim
        input_embedding_size output_embedding_size intermediate_size hidden_dim d_ff dff d_inner ffn_dim
        ffn_hidden_size feed_forward_size moe_intermediate_size shared_expert_intermediate_size d_latents
        intra_bottleneck_size entity_emb_size""",
    16: """head_dim d_head d_kv kv_channels attention_head_size v_head_dim kv_lora_rank q_lora_rank
        linear_key_head_dim linear_value_head_dim pronunciation_embed_dim shape_embed_dim""",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim attention_window num_latents",
    4: "num_experts num_local_experts n_routed_experts xpath_unit_hidden_size max_depth",
    2: """num_hidden_layers n_layer n_layers num_layers num_attention_heads n_head n_heads num_heads
        num_key_value_heads num_experts_per_tok linear_num_key_heads linear_num_value_heads""",
    1: "n_group topk_group num_feedforward_networks first_k_dense_replace",
    0: "pad_token_id pad_index bos_token_id eos_token_id",
    0.1: "initializer_range",
}
_HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
_MAMBA = {"use_mamba_kernels": False, "n_mamba_heads": 2, "mamba_d_state": 4}
_QUIRKS = {
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}
    },
    "funnel": {"block_sizes": [1, 1]},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "layoutlmv3": {"coordinate_size": 4, "shape_size": 8, "input_size": 16},
    "lilt": {"hidden_size": 48},
    "qwen3_5_text": _HYBRID,
    "qwen3_next": _HYBRID,
    "reformer": {"axial_pos_shape": [8, 8], "axial_pos_embds_dim": [16, 16], "attn_layers": ["local"] * 2},
    "xmod": {"default_language": "en_XX"},
    "zamba": _MAMBA | {"num_hidden_layers": 3, "layers_block_type": ["mamba", "hybrid", "hybrid"]},
    "zamba2": _MAMBA | {"layers_block_type": ["mamba", "hybrid"], "chunk_size": 8},
}


def tiny_config(kind):
    config_class = transformers.CONFIG_MAPPING[kind]
    own = {field.name for field in dataclasses.fields(config_class)}
    sizes = {name: size for size, names in _SIZES.items() for name in names.split() if name in own}
    return config_class(**sizes | _QUIRKS.get(kind, {}))


def tiny_body(config):
    """It is first built without memory, since a size that is not named above may take gigabytes."""
    build = transformers.AutoModelForSequenceClassification.from_config
    with torch.device("meta"):
        assert build(config).num_parameters() < _MOST_PARAMETERS
    torch.manual_seed(0)
    return build(config).base_model
