"""The page, in headless Chromium."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select, WebDriverWait

from tests.server.servers import LANGUAGES, in_this_process

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver"),
]
QUIET = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]  # fmt: skip
DROP = """
const transfer = new DataTransfer();
transfer.items.add(new File([arguments[1]], arguments[0]));
document.body.dispatchEvent(new DragEvent("drop", {dataTransfer: transfer, bubbles: true}));
"""


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    for argument in [*QUIET, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(argument)
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as driver:
        yield driver


def text_in(browser, id, part=""):
    def shown(_):
        text = browser.find_element("id", id).text
        return part in text and text

    return WebDriverWait(browser, 60, 0.05).until(shown)


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def test_the_keyboard_alone_gives_the_key_and_gets_a_reviewed_output(browser, exported):
    with in_this_process([exported], *LANGUAGES, key="sésame".encode()) as server:
        browser.get(server.url)
        text_in(browser, "key-form")
        press(browser, "wrong", Keys.ENTER)
        assert text_in(browser, "error") == "the API key is missing or wrong."
        press(browser, Keys.BACKSPACE * 5, "sésame", Keys.ENTER)
        assert text_in(browser, "model") == "export (en → de)"
        press(browser, "red fox")
        assert text_in(browser, "output", "FOX") == "RED FOX"
        press(browser, " 12", Keys.TAB, Keys.ENTER)
        assert "Confidence" in text_in(browser, "review", "changed digits")
        fetched = browser.execute_script("return performance.getEntriesByType('resource')")
        assert fetched and all(entry["name"].startswith(server.url) for entry in fetched)


def test_a_dropped_file_comes_back_and_markup_stays_text(browser, server, tmp_path):
    browser.get(server.url)
    text_in(browser, "model")
    browser.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    browser.execute_script(DROP, "page.md", "# red fox\n\n`owl`\n")
    assert text_in(browser, "download") == "Download page.de.md"
    press(browser, Keys.ENTER)
    WebDriverWait(browser, 60, 0.05).until(lambda _: (tmp_path / "page.de.md").exists())
    assert (tmp_path / "page.de.md").read_text() == "# RED FOX\n\n`owl`\n"
    browser.find_element("id", "marks").click()
    browser.execute_script(DROP, "marked.md", "red fox 12\n")
    WebDriverWait(browser, 60, 0.05).until(lambda _: "marked" in text_in(browser, "download"))
    press(browser, Keys.ENTER)
    WebDriverWait(browser, 60, 0.05).until(lambda _: (tmp_path / "marked.de.md").exists())
    assert "changed digits" in (tmp_path / "marked.de.md").read_text()
    browser.execute_script(DROP, "<img src=a>.json", "{")
    assert text_in(browser, "error").startswith("<img src=a>.json")
    assert not browser.find_elements("tag name", "img")


def test_every_kind_fits_a_phone_and_arabic_runs_from_the_right(browser, zoo):
    phone = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get(zoo.url)
    text_in(browser, "model")
    choice = Select(browser.find_element("id", "model"))
    source = browser.find_element("id", "source")
    source.send_keys("مرحبا " + "x" * 100)
    assert source.value_of_css_property("direction") == "rtl"
    choice.select_by_value("unsupervised")
    browser.find_element("id", "send").click()
    assert text_in(browser, "output").count(",") == 31
    assert browser.execute_script("return document.documentElement.scrollWidth") == 320
    choice.select_by_value("speech")
    browser.find_element("id", "file").send_keys(str(next(zoo.folder.glob("*.wav"))))
    assert text_in(browser, "output") and not source.is_displayed()
