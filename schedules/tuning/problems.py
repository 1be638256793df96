"""What can be tuned: a convolution, which also stands for a dense layer, or an attention."""

import math

from slicewright.schedules.cpu import choose
from slicewright.schedules.cpu.attention import problem as attention
from slicewright.schedules.cpu.attention.problem import AttentionConfig, AttentionProblem
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.cpu.problem_key import attention_key, problem_key

AnyProblem = Problem | AttentionProblem
AnyConfig = choose.Config | AttentionConfig


def key_of(problem: AnyProblem) -> str:
    return problem_key(problem) if isinstance(problem, Problem) else attention_key(problem)


def default_of(problem: AnyProblem) -> AnyConfig:
    return (
        choose.default_config(problem) if isinstance(problem, Problem) else attention.default_config(problem)
    )


def features_of(problem: AnyProblem) -> list[float]:
    """For the ranker: rows, depth, columns, window, stride, further operands, and whether it is cached."""
    if isinstance(problem, AttentionProblem):
        return [
            problem.heads * problem.length,
            problem.depth,
            problem.context,
            0,
            0,
            len(problem.operands),
            1,
        ]
    conv = problem.conv
    sizes = math.prod(conv.output.shape) // conv.output.shape[1], conv.group_channels, conv.group_filters
    return [*sizes, math.prod(conv.window.size), conv.window.strides[0], len(conv.residuals), problem.cached]
