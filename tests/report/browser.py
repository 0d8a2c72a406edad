"""Headless browsers, for the tests and for the screenshot in the README:

python -m tests.report.browser convergence-results/report.html docs/images/report.png
"""

import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-smooth-scrolling",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    # The rest only save time: fewer processes, and none of the browser's own pages.
    "--disable-extensions",
    "--disable-component-extensions-with-background-pages",
    "--in-process-gpu",
    "--enable-features=NetworkServiceInProcess2",
    "--disable-features=RenderDocument,BackForwardCache,SpareRendererForSitePerProcess,"
    "ProactivelySwapBrowsingInstance,Translate,OptimizationHints,MediaRouter,PreloadTopChromeWebUI,"
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIReloadButton,InitialWebUI",
)
PROGRAMS = shutil.which("chromium"), shutil.which("chromedriver")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
FIREFOX_SWITCHED_OFF = (
    "app.normandy.enabled",
    "app.update.auto",
    "browser.newtab.preload",
    "browser.newtabpage.enabled",
    "browser.region.update.enabled",
    "browser.safebrowsing.malware.enabled",
    "browser.safebrowsing.phishing.enabled",
    "datareporting.healthreport.uploadEnabled",
    "datareporting.policy.dataSubmissionEnabled",
    "dom.ipc.processPrelaunch.enabled",
    "dom.push.connection.enabled",
    "extensions.update.enabled",
    "media.gmp-manager.updateEnabled",
    "network.captive-portal-service.enabled",
    "network.connectivity-service.enabled",
    "toolkit.telemetry.enabled",
)
# WebDriver's own click takes ten times as long. This one also fails on what is hidden or covered.
CLICK = """
const [node] = arguments;
node.scrollIntoView({ block: "center", inline: "nearest" });
const { x, y, width, height } = node.getClientRects()[0];
const hit = document.elementFromPoint(x + width / 2, y + height / 2);
if (!node.contains(hit)) throw new Error(`${hit?.tagName} would get the click.`);
node.focus();
node.click();
"""


@contextmanager
def chromium():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = PROGRAMS[0]
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*FLAGS, *["--no-sandbox"] * as_root):
        options.add_argument(flag)
    # Given the driver's path, Selenium downloads nothing and reports to nobody.
    with webdriver.Chrome(options, webdriver.ChromeService(PROGRAMS[1])) as driver:
        yield driver


@contextmanager
def firefox():
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = FIREFOX[0]
    options.add_argument("--headless")
    for name in FIREFOX_SWITCHED_OFF:
        options.set_preference(name, False)
    options.set_preference("network.dns.disabled", True)
    with webdriver.Firefox(options, webdriver.FirefoxService(FIREFOX[1])) as driver:
        yield driver


def visit(driver, path, *, width=1200, height=900, scheme="light", scale=1):
    screen = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": width < 600}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    driver.get(path.resolve().as_uri())


class Page:
    def __init__(self, driver):
        self.driver = driver

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        """The text of each visible match."""
        return self.run(
            "[...document.querySelectorAll(arguments[0])]"
            ".filter((node) => node.checkVisibility()).map((node) => node.textContent)",
            selector,
        )

    def click(self, text):
        button = self.driver.find_element("xpath", f"//button[starts-with(., '{text}')]")
        self.driver.execute_script(CLICK, button)

    def click_on(self, selector):
        self.driver.execute_script(CLICK, self.find(selector))

    def choose(self, selector, value):
        self.find(f"{selector} option[value='{value}']").click()

    def press(self, *keys):
        from selenium.webdriver import ActionChains

        ActionChains(self.driver).send_keys(*keys).perform()

    def run(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def in_view(self, selector):
        """Whether every match is within the screen's width."""
        return self.run(
            "[...document.querySelectorAll(arguments[0])].map((e) => e.getBoundingClientRect())"
            ".every((box) => box.left >= 0 && box.right <= screen.width)",
            selector,
        )

    @property
    def tasks(self):
        return self.texts("#task-table tbody th button")


if __name__ == "__main__":
    with chromium() as driver:
        visit(driver, Path(sys.argv[1]))
        end = "document.querySelector('#task-table tbody tr:nth-child(4)').getBoundingClientRect()"
        height = int(driver.execute_script(f"return {end}.bottom"))
        visit(driver, Path(sys.argv[1]), height=height, scale=1.5)
        driver.save_screenshot(sys.argv[2])
