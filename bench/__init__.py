"""Times fusechain beside PyTorch. Run `python -m bench --help` in the root of the checkout."""
