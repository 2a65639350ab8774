"""``gpushare images``: the named images that clusters offer."""

import argparse

from gpushare.cli.catalogue_view import add_catalogue_arguments, list_catalogue

add_arguments = add_catalogue_arguments


def main(args: argparse.Namespace) -> int:
    return list_catalogue(args, "images", {"IMAGE": "image"})
