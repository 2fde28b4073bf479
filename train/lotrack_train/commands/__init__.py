"""The subcommands of `lo-train`. Importing these modules does not import PyTorch."""
