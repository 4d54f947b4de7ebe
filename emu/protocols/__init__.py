"""One method a file. The file `vanilla_fl.py` is the kind `vanilla-fl`; what methods share is in `parts`."""
