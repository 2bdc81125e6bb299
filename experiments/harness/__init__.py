"""What the experiments share: the sweep, its cluster, its folder and its variants."""
