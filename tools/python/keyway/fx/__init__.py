"""Graphs of operator calls."""

from .graph import Graph, GraphModule, Node

__all__ = ["Graph", "GraphModule", "Node"]
