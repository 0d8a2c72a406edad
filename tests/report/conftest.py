import pytest

from tests.report import browser
from tests.report.runs import save


@pytest.fixture(scope="session")
def driver():
    pytest.importorskip("selenium")
    if not all(browser.PROGRAMS):
        pytest.skip("chromium and chromedriver are not on the PATH")
    with browser.chromium() as driver:
        yield driver


@pytest.fixture
def show(driver, tmp_path):
    """Opens the page of these rows, or of a saved run. The page must log nothing."""

    def opened(rows, **screen):
        folder = save(tmp_path, rows) if isinstance(rows, list) else rows
        browser.visit(driver, folder.path / "report.html", **screen)
        return browser.Page(driver)

    yield opened
    assert driver.get_log("browser") == []
