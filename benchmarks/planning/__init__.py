"""How fast the planner is, and how well its plans hold on real models."""
