#!/usr/bin/env python3
"""man_page.py TEMPLATE PROGRAM: prints the template, with its @FIELDS@ filled from the program's own --help."""

import re
import subprocess
import sys
from pathlib import Path


def ask(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def escaped(text: str) -> str:
    text = text.replace("\\", "\\e").replace("-", "\\-")
    text = re.sub(r"`(.*?)`", r"\\fB\1\\fR", text)
    return re.sub(r"^(?=[.'])", r"\\&", text, flags=re.MULTILINE)


def option_entry(line: str) -> str:
    flag, meaning = re.split(r" {2,}", line.strip(), maxsplit=1)
    name, _, value = flag.partition(" ")
    return f".TP\n\\fB{escaped(name)}\\fR \\fI{escaped(value)}\\fR\n{escaped(meaning)}"


def split_help(text: str) -> tuple[str, list[str]]:
    """The prose, and a line for each option."""
    prose, options = text.split("\n\nOptions:\n")
    return prose, options.splitlines()


def command_section(help_text: str, common_options: list[str]) -> str:
    prose, options = split_help(help_text)
    usage, *paragraphs = prose.split("\n\n")
    lines = [f'.SS "{escaped(usage.removeprefix("Usage: "))}"']
    lines += [f".PP\n{escaped(paragraph)}" for paragraph in paragraphs]
    lines += [option_entry(option) for option in options if option not in common_options]
    return "\n".join(lines)


def man_page(template: str, program: str) -> str:
    overview, common_options = split_help(ask(program, "--help"))
    names = re.findall(r"^  (\S+)", overview, flags=re.MULTILINE)
    fields = {
        "VERSION": ask(program, "--version").strip(),
        "OPTIONS": "\n".join(map(option_entry, common_options)),
        "COMMANDS": "\n".join(command_section(ask(program, name, "--help"), common_options) for name in names),
    }
    return re.sub(r"@([A-Z]+)@", lambda field: fields[field[1]], template)


if __name__ == "__main__":
    print(man_page(Path(sys.argv[1]).read_text(), str(Path(sys.argv[2]).absolute())), end="")
