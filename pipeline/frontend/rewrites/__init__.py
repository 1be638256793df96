"""The rewrites, one a file. The first that takes a node wins."""

from slicewright.pipeline.frontend.builder import Rewrite
from slicewright.pipeline.frontend.rewrites.absorb_input_scales import absorb_input_scales
from slicewright.pipeline.frontend.rewrites.absorb_pad import absorb_pad
from slicewright.pipeline.frontend.rewrites.bound_indices import bound_indices
from slicewright.pipeline.frontend.rewrites.copy_masks import copy_masks
from slicewright.pipeline.frontend.rewrites.expand_functions import expand_functions
from slicewright.pipeline.frontend.rewrites.fold_constants import fold_constants
from slicewright.pipeline.frontend.rewrites.fold_scaled_sizes import fold_scaled_sizes
from slicewright.pipeline.frontend.rewrites.fold_scales import fold_scales
from slicewright.pipeline.frontend.rewrites.fold_sizes import fold_sizes
from slicewright.pipeline.frontend.rewrites.hide_shapes import hide_shapes
from slicewright.pipeline.frontend.rewrites.hoist_activation import hoist_activation
from slicewright.pipeline.frontend.rewrites.hoist_residual import hoist_residual
from slicewright.pipeline.frontend.rewrites.hoist_scale import hoist_scale
from slicewright.pipeline.frontend.rewrites.hoist_selection import hoist_selection
from slicewright.pipeline.frontend.rewrites.inline_if import inline_if
from slicewright.pipeline.frontend.rewrites.keep_rounding import keep_rounding
from slicewright.pipeline.frontend.rewrites.lift_windows import lift_windows, sink_reshape
from slicewright.pipeline.frontend.rewrites.lower_batch_norm import lower_batch_norm
from slicewright.pipeline.frontend.rewrites.lower_einsum import lower_einsum
from slicewright.pipeline.frontend.rewrites.lower_fused import lower_fused
from slicewright.pipeline.frontend.rewrites.lower_gather import lower_gather
from slicewright.pipeline.frontend.rewrites.lower_gemm import lower_gemm
from slicewright.pipeline.frontend.rewrites.lower_quantised import lower_quantised
from slicewright.pipeline.frontend.rewrites.lower_split import lower_split
from slicewright.pipeline.frontend.rewrites.merge_projections import merge_projections
from slicewright.pipeline.frontend.rewrites.merge_reshapes import merge_reshapes
from slicewright.pipeline.frontend.rewrites.move_quantisation import copy_dequantisation, move_quantisation
from slicewright.pipeline.frontend.rewrites.recognise_activations import recognise_activations
from slicewright.pipeline.frontend.rewrites.recognise_global_pool import recognise_global_pool
from slicewright.pipeline.frontend.rewrites.recognise_layer_norm import recognise_layer_norm
from slicewright.pipeline.frontend.rewrites.remember_steps import remember_steps
from slicewright.pipeline.frontend.rewrites.remove_no_ops import remove_no_ops
from slicewright.pipeline.frontend.rewrites.spell_out_windows import spell_out_windows
from slicewright.pipeline.frontend.rewrites.widen_float16 import widen_float16

NORMALISING: tuple[Rewrite, ...] = (
    remove_no_ops,
    remember_steps,
    inline_if,
    hide_shapes,
    fold_sizes,
    fold_scaled_sizes,
    fold_constants,
    bound_indices,
    widen_float16,
    expand_functions,
    lower_fused,
    lower_quantised,
    move_quantisation,
    merge_reshapes,
    spell_out_windows,
    absorb_pad,
    lift_windows,
    lower_batch_norm,
    lower_einsum,
    lower_gather,
    lower_gemm,
    lower_split,
    recognise_layer_norm,
    recognise_activations,
    recognise_global_pool,
)

FOLDING: tuple[Rewrite, ...] = (
    copy_dequantisation,
    sink_reshape,
    fold_scales,
    hoist_scale,
    hoist_activation,
    hoist_residual,
    absorb_input_scales,
    keep_rounding,
)

# Each reads the whole graph, and gives a rewrite for a pass of its own.
LOOKING_AHEAD = (merge_projections, hoist_selection, copy_masks)
