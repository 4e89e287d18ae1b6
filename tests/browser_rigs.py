"""Headless Chromium, which reaches only loopback and files. SCREENSHOTS names a folder to keep pictures in."""

import os
import shutil
from pathlib import Path

from selenium import webdriver
from selenium.common.exceptions import NoSuchElementException

from benchmarks.agents import wait_for
from rigs import lacks

FLAGS = [
    *("--headless", "--disable-gpu", "--no-proxy-server", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 390, "height": 800}
# The text that lies outside the screen's width, and that of any box which would have to be scrolled sideways.
OFF_SCREEN = """
    return [...document.querySelectorAll("body *")].filter((one) => {
      const { left, right, width } = one.getBoundingClientRect();
      const hasText = [...one.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
      const scrolls = /auto|scroll/.test(getComputedStyle(one).overflowX) && one.scrollWidth > one.clientWidth + 1;
      const outside = hasText && width > 1 && (left < -1 || right > arguments[0] + 1);
      return (scrolls || outside) && !one.closest("#js-plotly-tester");
    }).map((one) => one.textContent)"""


class Browser:
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium") or lacks("Chromium")
        for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        service = webdriver.ChromeService(shutil.which("chromedriver") or lacks("Chromium's driver"))
        self.driver, self.screen = webdriver.Chrome(options, service), None

    def open(self, url, phone=False):
        """Go to an address, or to a file's path, on a desktop's screen or on a phone's touch screen."""
        if self.screen != (screen := PHONE if phone else DESKTOP):
            self.screen = screen
            self._resize()
            self.devtools("Emulation.setTouchEmulationEnabled", enabled=phone)
            self.driver.get("about:blank")
        self.driver.get(url.as_uri() if isinstance(url, Path) else url)

    def devtools(self, command, **parameters):
        return self.driver.execute_cdp_cmd(command, parameters)

    def js(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def texts(self, selector):
        """The text of each element that matches, with no break between its parts and only plain spaces."""
        found = self.js("return [...document.querySelectorAll(arguments[0])].map((one) => one.textContent)", selector)
        return [text.replace("\N{NO-BREAK SPACE}", " ") for text in found]

    def text(self, selector="body"):
        return "\n".join(self.texts(selector))

    def shows(self, *words, within="body"):
        """Wait until all the words are there."""
        try:
            wait_for(lambda: all(word in self.text(within) for word in words), 30)
        except TimeoutError:
            text = self.text(within)
            missing = [word for word in words if word not in text]
            raise AssertionError(f"{missing} not in {text!r}; errors: {self.errors()}") from None

    def find(self, selector, text=""):
        """The first element that matches and holds the text."""
        script = "return [...document.querySelectorAll(arguments[0])].find((e) => e.textContent.includes(arguments[1]))"
        if found := self.js(script, selector, text):
            return found
        raise NoSuchElementException(f"no {selector} with {text!r}")

    def overflow(self):
        return self.js(OFF_SCREEN, self.screen["width"])

    def errors(self):
        """What the console has shown as an error since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def screenshot(self, name):
        """Keep a picture of the whole page."""
        if folder := os.environ.get("SCREENSHOTS"):
            self._resize(height=self.js("return document.documentElement.scrollHeight"))
            self.driver.save_screenshot(Path(folder, f"{name}.png"))
            self._resize()

    def _resize(self, **size):
        look = {**self.screen, **size, "deviceScaleFactor": 1, "mobile": self.screen == PHONE}
        self.devtools("Emulation.setDeviceMetricsOverride", **look)
