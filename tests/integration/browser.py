"""A real Firefox, headless, installed from conda-forge on first use. Selenium blocks, so it is called in a thread."""

import asyncio
import os
from contextlib import contextmanager, suppress

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By

from fournos.sandbox import programs
from tests.integration.world import eventually

# The Firefox package leaves the desktop's libraries and fonts to the machine, which may have none.
PACKAGES = ("firefox 140.*", "geckodriver 0.36.*", "gtk3", "alsa-lib", "dbus", "fonts-conda-forge")
_OFFLINE = {"network.dns.disabled": True, "network.proxy.type": 0, "network.connectivity-service.enabled": False}


@contextmanager
def firefox():
    programs_dir = programs.bin_dir(PACKAGES)
    prefix = programs_dir.parent
    options = webdriver.FirefoxOptions()
    options.binary_location = str(programs_dir / "FirefoxApp/firefox")
    options.add_argument("-headless")
    for name, value in _OFFLINE.items():
        options.set_preference(name, value)
    # The processes that draw pages may otherwise read only the machine's own libraries and fonts.
    options.set_preference("security.sandbox.content.read_path_whitelist", f"{prefix}/")
    env = os.environ | {"LD_LIBRARY_PATH": str(prefix / "lib"), "FONTCONFIG_PATH": str(prefix / "etc/fonts")}
    with webdriver.Firefox(options, webdriver.FirefoxService(str(programs_dir / "geckodriver"), env=env)) as driver:
        yield Browser(driver)


class Browser:
    def __init__(self, driver):
        self.driver = driver

    async def open(self, url):
        await asyncio.to_thread(self.driver.get, url)

    async def resize(self, width, height=900):
        await asyncio.to_thread(self.driver.set_window_size, width, height)

    async def run(self, script, *arguments):
        return await asyncio.to_thread(self.driver.execute_script, script, *arguments)

    async def texts(self, selector, holds=bool):
        """What the visible elements say, each on one line, once that `holds`."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter(each => each.checkVisibility()).map(each => each.innerText.replace(/\\s+/g, " ").trim())"""
        return await eventually(lambda: self.run(script, selector), holds)

    async def says(self, selector, *words):
        return await self.texts(selector, lambda texts: all(word in " ".join(texts) for word in words))

    async def click(self, selector):
        def attempt():
            with suppress(StaleElementReferenceException):
                for element in self.driver.find_elements(By.CSS_SELECTOR, selector)[:1]:
                    element.click()
                    return True
            return False

        await eventually(lambda: asyncio.to_thread(attempt))

    async def press(self, *keys):
        await asyncio.to_thread(webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform)
