"""The optimiser, all-reduce and CUDA graphs that every update uses. Imports torch only."""
