"""What every report's page and plots must be like."""

import base64
import re
import shutil
import subprocess

from rigs import lacks

LEAST_PIXELS = 11  # of a plot's text on a phone


def pdf_text(path):
    """The text of a PDF whose fonts are all TrueType, and embedded."""
    fonts = subprocess.run([shutil.which("pdffonts") or lacks("Poppler"), path], capture_output=True, text=True)
    listed = fonts.stdout.splitlines()[2:]
    assert listed
    assert all(re.search(r"TrueType +\S+ +yes", line) for line in listed), listed
    return subprocess.run(["pdftotext", "-layout", path, "-"], capture_output=True, text=True, check=True).stdout


def decoded(address):
    return base64.b64decode(address.partition(",")[2])


def check_on_a_phone(browser, page):
    """Nothing is off the screen, each figure has its heading, and the plots' text can be read."""
    browser.open(page, phone=True)
    assert (browser.overflow(), browser.errors()) == ([], [])
    unheaded = """return [...document.querySelectorAll("td:not(:empty)")].filter((cell) => {
        const heading = cell.closest("table").rows[0].cells[cell.cellIndex];
        return !heading.offsetWidth && getComputedStyle(cell, "::before").content != `"${heading.textContent}"`;
    }).length"""
    assert browser.js(unheaded) == 0
    pictures = browser.js("return [...document.images].map((one) => [one.src, one.naturalWidth && one.width])")
    assert pictures
    for address, pixels in pictures:
        svg = decoded(address).decode()
        sizes = [100 * float(one) for one in re.findall(r"scale\(([\d.]+) -\1\)", svg)]  # as Matplotlib sets text
        sizes += map(float, re.findall(r'font-size="([\d.]+)"', svg))
        assert min(sizes) * pixels / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1]) >= LEAST_PIXELS


def tables(browser):
    """Each table's rows, by heading. Every heading must be its table's only one, and be explained below it."""
    script = """return [...document.querySelectorAll("table")].map((table) => [
        [...table.rows].map((row) => [...row.cells].map((cell) => cell.textContent)),
        [...table.nextElementSibling.querySelectorAll("li b")].map((term) => term.textContent.slice(0, -1))])"""
    found = []
    for (headings, *rows), explained in browser.js(script):
        assert (len(set(headings)), explained) == (len(headings), headings)
        found.append([dict(zip(headings, row, strict=True)) for row in rows])
    return found
