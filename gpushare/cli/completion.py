"""``gpushare completion``: the script that makes a shell complete commands and flags."""

import argparse

from argcomplete.shell_integration import shellcode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"])
    parser.epilog = 'Add to ~/.bashrc: eval "$(gpushare completion bash)"'


def main(args: argparse.Namespace) -> int:
    print(shellcode(["gpushare", "kubectl-gpushare"], shell=args.shell))
    return 0
