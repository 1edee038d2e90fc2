"""The experiments of Yue et al. (MDE) and Bao et al. (Im-BFOA), run by tools/reproduce.py."""
