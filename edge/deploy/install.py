"""Installs the release that lies beside this file: `python3 install.py [FOLDER]`."""

from pathlib import Path

if __name__ == "__main__":
    from installer.main import main

    main(Path(__file__).resolve().parent)
