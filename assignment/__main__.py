"""Make the students' copy of the assignment, or mark a folder of their answers."""

import argparse
import sys

from assignment.marking import mark, release


def main() -> None:
    parser = argparse.ArgumentParser("python -m assignment", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    releasing = commands.add_parser("release", help="write the students' copy")
    releasing.add_argument("--out", default="build/assignment.ipynb")
    releasing.add_argument(
        "--address", default="", help="of the site, to install the package from"
    )
    marking = commands.add_parser("mark", help="run and mark every notebook")
    marking.add_argument("answers", help="a folder of notebooks, under any names")
    marking.add_argument("--out", default="marks", help="a new folder")
    given = parser.parse_args()
    try:
        if given.command == "release":
            print(release(given.out, given.address))
        else:
            print(mark(given.answers, given.out))
    except (OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
