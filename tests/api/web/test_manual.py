import re
from urllib.parse import urldefrag

from legate.application.manual import manual_files


def test_every_page_is_reached_from_the_contents_and_every_link_leads_somewhere(admin):
    assert admin.get("/docs").url.path == "/docs/README.md"
    pages, wanted = {}, [("README.md", "")]
    for name, anchor in wanted:
        if name not in pages:
            pages[name] = admin.get(f"/docs/{name}").raise_for_status().text
            article = pages[name].partition("<article")[2]
            links = map(urldefrag, re.findall(r'<(?:a href|img src)="(?!https?:)([^"]*)"', article))
            wanted += [(file or name, place) for file, place in links]
        assert not anchor or f'id="{anchor}"' in pages[name]
    assert pages.keys() == manual_files().keys()
    assert "no page" in admin.read("/docs/..%5Cpyproject.toml", 404)
