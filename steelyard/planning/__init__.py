"""What a federation file buys, and what to change, from public values alone."""

from steelyard.planning.advice import size_warning
from steelyard.planning.plan import Plan, PoolPlan, make_plan
from steelyard.planning.variants import Merge

__all__ = ["Merge", "Plan", "PoolPlan", "make_plan", "size_warning"]
