"""What the site has besides the pages in docs/: the README, the changes, the help, and examples.

Pages link to files as they lie in the repository, so that they also read well without the site.
"""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
TOP_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changes.md"}
OUTSIDE_LINK = re.compile(r"\]\(\.\./([^)#]+)")


def on_files(files, config):
    pages = {"commands.md": commands_page()}
    for name, page in TOP_PAGES.items():
        text = (ROOT / name).read_text().replace("](docs/", "](").replace('"docs/', '"')
        pages[page] = text.replace("](CHANGELOG.md", "](changes.md")
    for page in files.documentation_pages():
        for path in OUTSIDE_LINK.findall(page.content_string):
            if path not in TOP_PAGES:
                code = f"````{Path(path).suffix[1:]}\n{(ROOT / path).read_text()}````"
                pages[page_of(path)] = f"# {path}\n\n{code}\n"
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown, **_):
    return OUTSIDE_LINK.sub(lambda link: f"]({page_of(link[1])}", markdown)


def page_of(path):
    return TOP_PAGES.get(path, f"source/{path}.md")


def commands_page():
    from shardmill.cli.main import COMMANDS, parser_of

    os.environ["COLUMNS"] = "90"  # where argparse wraps its help
    sections = (f"## {name}\n\n```text\n{parser_of(name).format_help()}```" for name in COMMANDS)
    return "\n\n".join(["# Commands", "Each section is what `--help` prints.", *sections])
