"""`greenlane init`: guesses a first pipeline file from what a checkout holds."""

from greenlane.core.starter.compose import Starter, compose
from greenlane.core.starter.draft import Tree

__all__ = ["Starter", "Tree", "compose"]
