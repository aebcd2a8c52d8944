"""A real language model, beside llama.cpp built for this machine."""
