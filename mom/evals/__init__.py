"""Evaluations: cases played through the real router, tools and sandbox, and graded."""
