"""`gpupack top`: nodes, cards and pods, asked against used."""
