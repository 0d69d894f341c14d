"""DETR as two networks, a backbone and a head, which run in torch or, without transformers, in ONNX Runtime."""
