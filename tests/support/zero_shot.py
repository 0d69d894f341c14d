"""Writes tiny zero-shot detectors with random weights, and their processors."""

import string

import torch
import transformers

_LAYER_SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def _build_owl(model_type):
    symbols = ["!", *string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    vocabulary = {symbol: index for index, symbol in enumerate([*symbols, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!", model_max_length=16)
    config = transformers.AutoConfig.for_model(
        model_type,
        text_config=_LAYER_SIZES | {"vocab_size": len(vocabulary), "max_position_embeddings": 16},
        vision_config=_LAYER_SIZES | {"image_size": 64, "patch_size": 16},
        projection_dim=16,
    )
    prefix = {"owlv2": "Owlv2", "owlvit": "OwlViT"}[model_type]
    image_processor = getattr(transformers, f"{prefix}ImageProcessor")(size={"height": 64, "width": 64})
    return config, getattr(transformers, f"{prefix}Processor")(image_processor, tokenizer)


def _build_grounding_dino(model_type):
    tokens = [f"[unused{index}]" for index in range(1030)]
    # The model has BERT's indices of the separators as constants.
    for index, token in {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: "."}.items():
        tokens[index] = token
    tokens += [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    tokenizer = transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
    config = transformers.AutoConfig.for_model(
        model_type,
        backbone_config=transformers.SwinConfig(
            embed_dim=8, depths=[1, 1, 1], num_heads=[1, 1, 1], window_size=2, out_indices=[2, 3]
        ),
        text_config=_LAYER_SIZES | {"model_type": "bert", "vocab_size": len(tokens)},
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=16,
        decoder_ffn_dim=16,
        num_feature_levels=2,
        num_queries=20,
        max_text_len=32,
    )
    image_processor = transformers.GroundingDinoImageProcessor(size={"shortest_edge": 64, "longest_edge": 128})
    return config, transformers.GroundingDinoProcessor(image_processor, tokenizer)


def write_zero_shot_model(directory, model_type):
    config, processor = (_build_owl if model_type.startswith("owl") else _build_grounding_dino)(model_type)
    torch.manual_seed(0)
    model = transformers.AutoModelForZeroShotObjectDetection.from_config(config)
    with torch.no_grad():  # The default initialization saturates the scores.
        for parameter in model.parameters():
            parameter.normal_(std=0.2)
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return str(directory)
