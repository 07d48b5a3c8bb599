# The QGIS plugin. To publish it: make plugin EMAIL=... TRACKER=... REPOSITORY=... [HOMEPAGE=...]
.PHONY: plugin test-plugin test-plugin-newest test-plugin-oldest plugin-screenshots

# Many shells export EMAIL; only a value given to make goes into the zip.
EMAIL =
TRACKER =
REPOSITORY =
HOMEPAGE =
# pytest's exit status when PYTEST_ARGS selects no smoke test.
NO_TESTS_STATUS = 5

plugin: $(DEV)
	$(DEV_PYTHON) tools/build_plugin.py --email '$(EMAIL)' --tracker '$(TRACKER)' --repository '$(REPOSITORY)' \
		--homepage '$(HOMEPAGE)'

# pytest alone, for QGIS's Python: the numpy of the development environment would break QGIS's GDAL.
build/qgis-pytest: | $(DEV)
	$(DEV_PYTHON) -m pip install --quiet --target $@ pytest

# All tests in the newest QGIS and, in parallel, the smoke tests in the oldest. A missing QGIS is an error.
test-plugin: $(DEV) build/qgis-pytest
	$(MAKE) --jobs 2 --output-sync --no-print-directory test-plugin-newest test-plugin-oldest

# Each file has its own QGIS, so that files run in parallel and a crash on exit names its file.
test-plugin-newest: $(patsubst tests/plugin/test_%.py,test-plugin-newest-%,$(wildcard tests/plugin/test_*.py))

test-plugin-newest-%: $(DEV) build/qgis-pytest
	$(DEV_PYTHON) tools/qgis_desktop.py --qgis 3.44 tests/plugin/run.py tests/plugin/test_$*.py $(PYTEST_ARGS) \
		|| test $$? = $(NO_TESTS_STATUS)

test-plugin-oldest: $(DEV) build/qgis-pytest
	$(DEV_PYTHON) tools/qgis_desktop.py --qgis system tests/plugin/run.py -m smoke $(PYTEST_ARGS) \
		|| test $$? = $(NO_TESTS_STATUS)

plugin-screenshots: $(DEV) $(DEMO_SCENE)
	$(DEV_PYTHON) tools/qgis_desktop.py --qgis newest tools/qgis_screenshots.py $(DEMO_SCENE) docs/images
