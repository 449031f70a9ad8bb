"""Makes node autoscalers, which ask no extender, see a shortage of GPU memory."""
