"""Debian's Chromium, which can reach nothing but the sandbox's Horizon."""

import os
from pathlib import Path

from selenium import webdriver
from selenium.common import WebDriverException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from networking_fastsg.sandbox import WaitTimeout, wait_until

_PATIENCE = 120
_FLAGS = (
    *("--headless=new", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"),
    *("--no-proxy-server", "--disable-background-networking", "--window-size=1500,1000"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
# A dialog that still slides in would take the focus from a field, or move from under a click.
_IS_STILL = "return !document.getAnimations().some(it => it instanceof CSSTransition)"


class Browser:
    """For one user only: a page's late reply sets its session's cookie again, even once left."""

    def __init__(self, horizon):
        options = webdriver.ChromeOptions()
        for flag in _FLAGS:
            options.add_argument(flag)
        options.binary_location = "/usr/bin/chromium"
        self.driver = webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver"))
        self._horizon = horizon

    def log_in(self, user):
        self.open("auth/login/")
        self.fill(username=user, password=self._horizon.password)
        self.click("#loginBtn")
        self.wait_for(user, ".user-menu")

    def open(self, path):
        self.driver.get(f"{self._horizon.url}/{path}")

    def visible(self, selector):
        return [
            it for it in self.driver.find_elements(By.CSS_SELECTOR, selector) if it.is_displayed()
        ]

    def text(self, selector="body"):
        return "\n".join(it.text for it in self.visible(selector))

    def wait_for(self, text, selector="body"):
        self._wait(lambda: text in self.text(selector), f"the page to say {text!r}")

    def rows(self, table):
        """Returns the cells' texts, once the table is there."""
        self._wait(lambda: self.visible(f"table#{table} tbody tr"), f"the table {table}")
        cells = "row => [...row.cells].map(it => it.innerText.trim())"
        script = f"return [...arguments[0].tBodies[0].rows].map({cells})"
        return self.driver.execute_script(script, self.visible(f"table#{table}")[0])

    def click(self, selector, text="", row=""):
        """Clicks the first such element that has `text`, in a row that has `row`."""

        def clicked():
            for it in self._usable(selector):
                around = "".join(tr.text for tr in it.find_elements(By.XPATH, "ancestor::tr"))
                if text in it.text and row in around:
                    it.click()
                    return True
            return False

        self._wait(clicked, f"{selector} {text!r} {row!r}")

    def fill(self, **values):
        for name, value in values.items():
            field = self._wait(lambda n=name: self._usable(f"[name={n}]"), f"the field {name}")[-1]
            if field.tag_name == "select":
                Select(field).select_by_value(value)
            else:
                field.clear()
                field.send_keys(value)

    def screenshot(self, name, height):
        """Only with FASTSG_SCREENSHOTS, which names the folder."""
        if folder := os.environ.get("FASTSG_SCREENSHOTS"):
            self.driver.set_window_size(1500, height)
            self.driver.save_screenshot(Path(folder) / f"{name}.png")
            self.driver.set_window_size(1500, 1000)

    def _usable(self, selector):
        found = self.visible(selector)
        return found if self.driver.execute_script(_IS_STILL) else []

    def _wait(self, condition, what):
        last_error = None

        def holds():
            nonlocal last_error
            try:
                return condition()
            # Of a page that is just being replaced, Chromium gives errors of many kinds.
            except WebDriverException as error:
                last_error = error
                return False

        try:
            return wait_until(holds, what, _PATIENCE, 0.2)
        except WaitTimeout as error:
            page = f"at {self.driver.current_url}:\n{self.text()}"
            raise WaitTimeout(f"{error}, {page}") from last_error
