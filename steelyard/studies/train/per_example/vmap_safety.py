"""Which of torch's operations may run many rows at once.

`torch.vmap` promises equal results only for valid input. Some of its rules lay the rows end to end
and shift their indices, so that one out of range lands in another row: `index_fill` does. So a
model runs under it only if every operation is one whose rule keeps rows apart.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_KINDS = {
    "making": "arange empty empty_like empty_strided full full_like lift_fresh new_empty new_full "
    "new_empty_strided new_ones new_zeros ones ones_like rand_like randn_like scalar_tensor zeros "
    "zeros_like fill zero",
    "moving": "_to_copy _unsafe_view cat constant_pad_nd copy flip reflection_pad1d "
    "reflection_pad2d repeat replication_pad1d replication_pad2d roll squeeze stack tril triu "
    "unsafe_split unsqueeze",
    "products": "addmm baddbmm bmm convolution dot mm mv",
    "elementwise": "_prelu_kernel glu hardswish leaky_relu log_sigmoid_forward masked_fill",
    "reductions": "_log_softmax _safe_softmax _softmax all amax amin any argmax cumsum "
    "linalg_vector_norm logsumexp max mean min std sum var",
    "norms": "native_batch_norm native_group_norm native_layer_norm",
    "pools": "_adaptive_avg_pool2d adaptive_max_pool2d avg_pool2d avg_pool3d "
    "max_pool2d_with_indices max_pool3d_with_indices upsample_bilinear2d upsample_nearest2d",
    "losses": "binary_cross_entropy binary_cross_entropy_with_logits huber_loss mse_loss "
    "nll_loss_forward nll_loss2d_forward smooth_l1_loss",
    "lookups that check each row's range": "gather index index_add index_put index_select scatter "
    "scatter_add",
}
_KNOWN = {name for names in _KINDS.values() for name in names.split()}


class OperationWatch(TorchDispatchMode):
    """Notes every other operation, while a plain forward and backward pass runs."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._parameters = set(map(id, module.parameters()))
        self.unknown: set[str] = set()
        self.can_be_made_to_raise = False
        """Whether other weights could make this row raise. Of the known operations, only one checks
        the values of floats. The others check integers, and weights can set those only by way of
        an operation that turns floats into them."""

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = func.overloadpacket.__name__.removesuffix("_")
        if func.namespace != "aten" or not (
            name in _KNOWN
            or name.endswith(("_backward", "_backward_data"))  # its forward pass was let through
            or func.is_view
            or torch.Tag.pointwise in func.tags
            # A table that is made from the row would be laid end to end.
            or (name == "embedding" and id(args[0]) in self._parameters)
        ):
            self.unknown.add(name)
        result = func(*args, **(kwargs or {}))
        if name == "binary_cross_entropy" or (
            any(_are_floats(args, kwargs)) and not all(_are_floats(result))
        ):
            self.can_be_made_to_raise = True
        return result


def _are_floats(*values: object) -> list[bool]:
    return [own.is_floating_point() for own in tree_leaves(values) if isinstance(own, Tensor)]
