"""Where `auto` trains in bf16."""

import torch


def has_native_bf16(device: torch.device) -> bool:
    """Emulated, bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
