"""The Multi-Agent Transformer (Wen et al. 2022)."""
