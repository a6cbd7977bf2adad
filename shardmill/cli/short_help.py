"""What `-h` prints: a command's help on one screen."""

import argparse
import textwrap

_WIDTH = 80


class ShortHelp(argparse.Action):
    """The flag that prints the short help and ends the command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(short_help(parser))
        parser.exit()


def short_help(parser: argparse.ArgumentParser) -> str:
    """The common options with their descriptions, and only the flags of each other group."""
    groups = [group for group in parser._action_groups if group._group_actions]
    # argparse's own two groups hold the options of a command that has no group of common ones.
    common = [group for group in parser._action_groups[:2] if group in groups] or groups[:1]
    formatter = parser._get_formatter()
    formatter.add_usage(parser.usage, parser._actions, [])
    formatter.add_text(parser.description)
    for group in common:
        formatter.start_section(group.title)
        formatter.add_arguments(group._group_actions)
        formatter.end_section()
    lines = [formatter.format_help(), "more, which --help describes:"]
    for group in groups[len(common) :]:
        flags = " ".join(action.option_strings[0] for action in group._group_actions)
        lines += textwrap.wrap(
            f"{group.title}: {flags}",
            _WIDTH,
            initial_indent="  ",
            subsequent_indent="      ",
            break_on_hyphens=False,
        )
    return "\n".join(lines)
