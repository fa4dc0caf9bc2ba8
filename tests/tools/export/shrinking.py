"""Makes a configuration of transformers small."""

SMALL = {
    64: "hidden_size d_model n_embd dim embed_dim embedding_size emb_dim word_embed_proj_dim pooler_hidden_size "
    "intermediate_size d_ff ffn_dim n_inner hidden_dim encoder_ffn_dim decoder_ffn_dim d_inner dff image_size",
    32: "moe_intermediate_size shared_expert_intermediate_size q_lora_rank kv_lora_rank",
    16: "head_dim d_kv d_head v_head_dim qk_head_dim",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim",
    4: "num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads "
    "num_key_value_heads num_experts num_local_experts n_routed_experts moe_num_experts",
    2: "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers "
    "num_experts_per_tok moe_k",
    1: "n_group topk_group first_k_dense_replace pad_token_id bos_token_id eos_token_id decoder_start_token_id",
    200: "vocab_size decoder_vocab_size",
}


def shrink(config):
    settings = {k: v for k, v in config.to_dict().items() if k not in ("out_features", "out_indices", "stage_names")}
    for size, names in SMALL.items():
        settings |= {name: size for name in names.split() if type(settings.get(name)) is int and settings[name] > size}
    for name in ("layer_types", "mlp_layer_types", "layers_block_type"):
        if isinstance(settings.get(name), list):  # The first layer, and one of another kind if there is any.
            kinds = list(dict.fromkeys(settings[name]))
            settings[name] = [kinds[0], kinds[-1]]
    for name in config.sub_configs:
        if getattr(config, name, None) is not None:
            settings[name] = shrink(getattr(config, name)).to_dict()
    return type(config).from_dict(settings)
