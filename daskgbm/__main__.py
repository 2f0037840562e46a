"""``python -m daskgbm``, which does the same as the ``daskgbm`` command."""

from daskgbm.cli.app import main

if __name__ == "__main__":
    main()
