"""The twin of the robotic warehouse, RWARE."""
